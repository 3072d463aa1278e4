import torch
import torchvision
from detectron2.modeling.box_regression import Box2BoxTransform
from helpers import assert_identical, random_boxes, tiny_config
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from daod.layers import boxes as box_ops
from daod.layers import keyed_uniform, scale_gradient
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


def test_folded_norms_compute_the_same():
    backbone = build_method(tiny_config({"MODEL.RESNETS.NORM": "FrozenBN"})).backbone
    for buffer in backbone.buffers():
        buffer.uniform_(0.5, 1.5)
    images = torch.randn(1, 3, 32, 32)
    with torch.autocast("cpu", torch.bfloat16):
        folded = backbone(images)["p2"]
    exact = backbone(images)["p2"]
    assert 0 < (folded - exact).norm() / exact.norm() < 0.02
