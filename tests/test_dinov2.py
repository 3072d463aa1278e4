"""The frozen backbone against Transformers' DINOv2, and its cache."""

import os
from unittest import mock

import pytest
import torch
from detectron2.modeling import build_backbone
from helpers import assert_identical, save_reference_dinov2, tiny_dense
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from daod import DaodError
from daod.checkpoint.settings import configure
from daod.checkpoint.weight_files import read_weights
from daod.config import default_config
from daod.data.cache import FeatureCache, TensorCache
from daod.layers import transformer
from daod.layers.precision import autocast_dtype
from daod.layers.transformer import frozen_linear, self_attention
from daod.modeling.dinov2 import _windows

needs_bf16 = pytest.mark.skipif(not autocast_dtype(torch.device("cpu")), reason="this CPU has no bf16")


def backbone_of(name):
    weights = read_weights(str(name))
    backbone = build_backbone(configure(default_config(), ["a"], weights))
    backbone.load_state_dict(weights.tensors)
    return backbone


def reference_map(model, images, taps):
    rows, columns = images.shape[2] // 14, images.shape[3] // 14
    states = model(images, output_hidden_states=True).hidden_states
    cells = [F.layer_norm(states[tap][:, -rows * columns :], states[tap].shape[2:], eps=1e-6) for tap in taps]
    return torch.cat(cells, 2).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)


@pytest.mark.parametrize("registers", [0, 4])
def test_features_equal_the_references(tmp_path, registers):
    reference = save_reference_dinov2(tmp_path, registers)
    backbone = backbone_of(tmp_path)
    images = torch.randn(2, 3, 70, 126)
    expected = reference_map(reference, images, (2, 3, 4))
    torch.testing.assert_close(backbone(images)["dino"], expected, atol=1e-4, rtol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        assert F.cosine_similarity(backbone(images)["dino"].float(), expected).min() > 0.999


def test_the_published_weights_give_the_references_features():
    transformers = pytest.importorskip("transformers")

    try:
        backbone = backbone_of("facebook/dinov2-small")
    except DaodError:
        pytest.skip("the Hugging Face Hub cannot be reached")
    images = F.interpolate(torch.randn(1, 3, 9, 12), (112, 154), mode="bicubic")
    reference = transformers.AutoModel.from_pretrained("facebook/dinov2-small").requires_grad_(False)
    expected = reference_map(reference, images, (6, 9, 12))
    torch.testing.assert_close(backbone(images)["dino"], expected, atol=2e-3, rtol=1e-3)


def test_a_wide_image_is_its_windows_side_by_side(tiny_dinov2):
    backbone = backbone_of(tiny_dinov2)
    images = torch.randn(1, 3, 28, 14 * 40)
    left, right = (backbone(part)["dino"] for part in (images[..., : 14 * 22], images[..., 14 * 18 :]))
    torch.testing.assert_close(backbone(images)["dino"], torch.cat([left[..., :20], right[..., 2:]], 3))


@given(st.integers(1, 400), st.integers(8, 60))
def test_windows_are_few_and_give_each_patch_its_margin(length, longest):
    windows, places = _windows(length, longest, torch.device("cpu"))
    count, side = windows.shape
    assert windows.flatten()[places].tolist() == list(range(length))
    assert side <= longest and (count == 1 or (count - 1) * (longest - 4) + 4 < length)
    inner = places[2:-2] % side
    assert ((inner >= 2) & (inner < side - 2)).all()


@needs_bf16
@pytest.mark.parametrize("amx", sorted({False, transformer._has_amx()}))
@given(st.integers(1, 3), st.integers(1, 150), st.integers(1, 3), st.sampled_from([0.5, 6.0]))
def test_the_attention_kernel_follows_the_formula(amx, images, tokens, heads, spread):
    qkv = (spread * torch.randn(images, tokens, 3, heads, 64)).bfloat16()
    queries, keys, values = qkv.double().permute(2, 0, 3, 1, 4)
    expected = ((queries @ keys.mT / 8).softmax(-1) @ values).transpose(1, 2).flatten(2)
    with torch.autocast("cpu", torch.bfloat16), mock.patch.object(transformer, "_has_amx", lambda: amx):
        found = self_attention(qkv.flatten(2))
    torch.testing.assert_close(found.double(), expected, atol=0.01 * spread, rtol=0.01)


@needs_bf16
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("gelu", [False, True])
def test_a_frozen_layer_follows_its_weights_when_they_are_replaced(mode, gelu):
    with mode():
        layer = torch.nn.Linear(64, 96).requires_grad_(False)
        inputs = torch.randn(2, 7, 64)
        for _ in range(2):
            layer.load_state_dict(torch.nn.Linear(64, 96).state_dict())
            expected = F.gelu(layer(inputs)) if gelu else layer(inputs)
            with torch.autocast("cpu", torch.bfloat16):
                found = frozen_linear(layer, inputs, gelu)
            torch.testing.assert_close(found.float(), expected, atol=0.02, rtol=0.02)


def test_features_are_computed_once_for_each_content_size_and_weights(tmp_path):
    backbone = build_backbone(tiny_dense(), input_shape=None)
    computed = []

    def features(images, network=backbone):
        def compute(batch):
            computed.append(len(batch))
            return network(batch)["dino"]

        return FeatureCache(TensorCache(tmp_path / "cache", 1e9), network)(images, compute)

    images = torch.randn(2, 3, 28, 42)
    first = features(images)
    torch.testing.assert_close(first, backbone(images)["dino"], atol=0.02, rtol=0)
    assert_identical(features(images.flip(0).clone()), first.flip(0))
    assert sum(computed) == 2
    features(images.view(2, 3, 42, 28))
    features(images, build_backbone(tiny_dense()))
    assert sum(computed) == 6

    for file in (tmp_path / "cache").iterdir():  # as after a power failure
        file.write_bytes(file.read_bytes()[:100])
    assert_identical(features(images), first)


def test_the_cache_keeps_to_its_limit_by_dropping_what_was_used_longest_ago(tmp_path):
    cache = TensorCache(tmp_path / "cache", limit=50_000)
    for number in range(40):
        cache.put(f"key{number}", {"values": torch.full((1000,), float(number))})
        os.utime(cache.folder / f"key{number}", (number, number))
        assert cache.get("key0")["values"].sum() == 0
        assert sum(file.stat().st_size for file in cache.folder.iterdir()) <= 50_000
    assert cache.get("key1") is None and cache.get("key39")["values"][0] == 39
    assert [file.name for file in tmp_path.iterdir()] == ["cache"]


def test_a_cache_that_cannot_be_written_warns_once(tmp_path, caplog):
    (tmp_path / "file").touch()
    cache = TensorCache(tmp_path / "file/cache", 1e6)
    for key in "ab":
        cache.put(key, {"values": torch.ones(1)})
    assert cache.get("a") is None and caplog.text.count("Cannot cache") == 1
