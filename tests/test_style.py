from dataclasses import replace

import pytest
import torch
from helpers import assert_identical, random_batch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from daod.data.style import restyled


def scenes(seed, count=24, change=lambda images: images):
    batch = random_batch([1] * count, seed, size=(96, 128))
    smooth = F.interpolate(torch.rand(count, 3, 16, 21), (96, 128), mode="bicubic") * 140 + 50
    return replace(batch, images=change(smooth).round().clamp(0, 255).byte())


def grain(images):
    return images.float().mean(1).diff(2, dim=2).abs().flatten(1).median(1).values


@given(st.floats(0.1, 0.5), st.floats(0, 120))
def test_colour_and_contrast_move_half_the_way_or_more_and_nothing_else_does(gain, offset):
    source, target = scenes(0), scenes(1, change=lambda images: gain * images + offset)
    result = restyled(source, target, 1.0)
    own, wanted, got = (batch.images.flatten(1).float() for batch in (source, target, result))
    assert ((got.mean(1) - wanted.mean(1)).abs() <= 0.5 * (own.mean(1) - wanted.mean(1)).abs() + 4).all()
    assert (got.std(1) / own.std(1)).min() == pytest.approx(gain, rel=0.2)
    assert torch.corrcoef(torch.stack([own[0], got[0]]))[0, 1] > 0.8
    assert result.labels is source.labels


def test_the_look_is_local_and_includes_noise_and_the_lack_of_colour():
    def thermal(images):
        dark_top = torch.linspace(0.2, 1, 96)[:, None]
        return (images.mean(1, keepdim=True) * dark_top + 6 * torch.randn(24, 1, 96, 128)).expand(
            -1, 3, -1, -1
        )

    source, target = scenes(0), scenes(1, change=thermal)
    result = restyled(source, target, 1.0).images.float()
    furthest = result.std(1).mean((1, 2)).argmin()
    assert result[furthest].std(0).mean() < 1
    assert result[furthest, :, :16].mean() < 0.5 * result[furthest, :, -16:].mean()
    assert grain(result)[furthest] == pytest.approx(grain(target.images)[furthest], rel=0.25)


def test_the_other_images_and_the_padding_stay_as_they_were():
    source, target = scenes(0, 200), scenes(1, 3, lambda images: images / 3)
    source = replace(source, images=F.pad(source.images, (0, 9, 0, 5)))
    result = restyled(source, replace(target, images=F.pad(target.images, (0, 9, 0, 5))), 0.3).images
    assert (result != source.images).flatten(1).any(1).float().mean() == pytest.approx(0.3, abs=0.08)
    assert not result[:, :, 96:].any() and not result[..., 128:].any()


def test_flat_and_tiny_images_are_safe():
    flat = random_batch([0], size=(1, 2))
    flat = replace(flat, images=torch.full_like(flat.images, 77))
    assert_identical(restyled(flat, flat, 1.0).images, flat.images)
