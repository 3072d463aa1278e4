from dataclasses import replace

import pytest
import torch
from helpers import assert_identical, random_batch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torchvision.transforms import functional as reference

from daod.data import Photometric
from daod.data.augment import blend, blur, shift_hue

EVERYTHING = Photometric(0.8, (0.4, 0.4, 0.4, 0.1), 0.2, 0.5, (0.1, 2.0))
VALID = torch.ones(3, 1, 20, 24, dtype=torch.bool)


@given(st.floats(0.2, 1.8), st.floats(-0.5, 0.5), st.floats(0.1, 2))
def test_operations_match_torchvision(factor, turn, sigma):
    images = torch.rand(3, 3, 20, 24, generator=torch.Generator().manual_seed(0))
    adjusters = reference.adjust_brightness, reference.adjust_contrast, reference.adjust_saturation
    expected = torch.stack([adjust(image, factor) for adjust, image in zip(adjusters, images, strict=True)])
    close = {"atol": 1e-3, "rtol": 0}
    torch.testing.assert_close(
        blend(images, VALID, torch.full((3,), factor), torch.arange(3)), expected, **close
    )
    torch.testing.assert_close(
        shift_hue(images, torch.full((3,), turn)), reference.adjust_hue(images, turn), **close
    )
    blurred = blur(images, VALID, torch.full((3,), sigma), 6), reference.gaussian_blur(images, 13, sigma)
    torch.testing.assert_close(*(image[..., 6:-6, 6:-6] for image in blurred), **close)


def test_an_images_view_ignores_padding_and_the_rest_of_the_batch():
    batch = random_batch([0] * 8)
    padded = EVERYTHING(replace(batch, images=F.pad(batch.images, (0, 9, 0, 5)))).strong
    alone = torch.cat([EVERYTHING(single).strong for single in batch.chunks(8)])
    assert (padded[..., :48, :64].int() - alone).abs().max() <= 1
    assert not padded[..., 48:, :].any() and not padded[..., 64:].any()


@pytest.mark.parametrize("chances", [(0.3, 0, 0), (0, 0.3, 0), (0, 0, 0.3)])
def test_each_image_tosses_its_own_coin(chances):
    batch = random_batch([0] * 400, size=(6, 6))
    result = Photometric(chances[0], (0.4, 0.4, 0.4, 0.1), *chances[1:], (0.8, 1.0))(batch)
    assert_identical(result.images, batch.images)
    assert (result.strong != batch.images).flatten(1).any(1).float().mean().item() == pytest.approx(
        0.3, abs=0.06
    )
