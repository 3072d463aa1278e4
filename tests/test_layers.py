import pytest
import torch
import torchvision
from detectron2.modeling.box_regression import Box2BoxTransform
from helpers import assert_identical, random_boxes, tiny_config
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from daod.layers import boxes as box_ops
from daod.layers import keyed_uniform, native, padded_nms, pyramid_roi_align, scale_gradient
from daod.modeling import build_method

seeds = st.integers(0, 2**31 - 1)


def test_gradient_reversal():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    y = scale_gradient(x, -0.5)
    y.square().sum().backward()
    assert y.tolist() == [1, 2] and x.grad.tolist() == [-1, -2]


def test_keyed_draws_are_uniform_independent_and_blind_to_the_batch():
    keys = torch.arange(4, dtype=torch.int32)
    draws = torch.cat([keyed_uniform(keys, "a", 20_000), keyed_uniform(keys, "b", 20_000)])
    assert stats.kstest(draws.flatten(), "uniform").pvalue > 0.01
    assert (torch.corrcoef(draws) - torch.eye(8)).abs().max() < 0.03
    assert_identical(keyed_uniform(keys[2:3], "a", 20_000), draws[2:3])


@given(seeds)
def test_box_arithmetic_matches_torchvision_and_detectron2(seed):
    torch.manual_seed(seed)
    first, second, weights = random_boxes(9), random_boxes(9), (10.0, 10.0, 5.0, 5.0)
    torch.testing.assert_close(box_ops.pairwise_iou(first, second), torchvision.ops.box_iou(first, second))
    stock, deltas = Box2BoxTransform(weights), 20 * torch.randn(9, 4)
    torch.testing.assert_close(box_ops.encode(first, second, weights), stock.get_deltas(second, first))
    torch.testing.assert_close(box_ops.decode(deltas, first, weights), stock.apply_deltas(deltas, first))


def test_nms_by_hand():
    boxes = torch.tensor([[0, 0, 10, 10], [1, 0, 11, 10], [1, 0, 11, 10], [0, 0, 10, 10.0]]).expand(2, 4, 4)
    scores, groups = torch.tensor([[0.8, 0.7, 0.6, 0.9]] * 2), torch.tensor([[0, 0, 1, 0]] * 2)
    valid = torch.tensor([[True, True, True, False], [False] * 4])
    kept, used = padded_nms(boxes, scores, groups, valid, 0.5, limit=3)
    assert kept[0, :2].tolist() == [0, 2]
    assert used.tolist() == [[True, True, False], [False] * 3]


@pytest.mark.parametrize("kernel", [True, False])
@given(seeds, st.sampled_from([0, 1, 2, 3]), st.booleans(), st.sampled_from([1, 5, 32]))
def test_roi_align_matches_torchvision(kernel, seed, sampling_ratio, aligned, channels):
    torch.manual_seed(seed)
    maps = [torch.randn(2, channels, *size, requires_grad=True) for size in ((12, 16), (6, 8))]
    boxes, levels, scales = random_boxes(2, 5, extent=40) * 2 - 14, torch.randint(2, (2, 5)), [1 / 4, 1 / 8]
    assert native.has_kernels("cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "has_kernels", lambda device: kernel)
        actual = pyramid_roi_align(maps, scales, boxes, levels, 3, sampling_ratio, aligned)
    expected = torch.cat(
        [
            torchvision.ops.roi_align(
                maps[level][image, None], [box[None]], 3, scales[level], sampling_ratio, aligned
            )
            for image in range(2)
            for box, level in zip(boxes[image], levels[image], strict=True)
        ]
    )
    weights = torch.randn_like(expected)
    gradients = [
        torch.autograd.grad(out, maps, weights, materialize_grads=True) for out in (actual, expected)
    ]
    torch.testing.assert_close((actual, gradients[0]), (expected, gradients[1]), atol=1e-4, rtol=1e-4)


def test_folded_norms_compute_the_same():
    backbone = build_method(tiny_config({"MODEL.RESNETS.NORM": "FrozenBN"})).backbone
    for buffer in backbone.buffers():
        buffer.uniform_(0.5, 1.5)
    images = torch.randn(1, 3, 32, 32)
    with torch.autocast("cpu", torch.bfloat16):
        folded = backbone(images)["p2"]
    exact = backbone(images)["p2"]
    assert 0 < (folded - exact).norm() / exact.norm() < 0.02
