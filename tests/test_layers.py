import pytest
import torch
import torchvision
from detectron2.modeling.box_regression import Box2BoxTransform
from helpers import assert_identical, gradient, needs_gpu, random_boxes, tiny_config
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from daod.layers import boxes as box_ops
from daod.layers import fused_backbone, fused_relu, keyed_uniform, scale_gradient
from daod.methods import build_method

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


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    "depth", [{}, {"MODEL.RESNETS.DEPTH": 50, "MODEL.RESNETS.RES2_OUT_CHANNELS": 256}], ids=["18", "50"]
)
def test_fused_layers_compute_what_detectron2s_do(device, depth, monkeypatch):
    settings = {"MODEL.RESNETS.NORM": "FrozenBN", "MODEL.BACKBONE.FREEZE_AT": 0, "MODEL.DEVICE": device}
    model, images = build_method(tiny_config(settings | depth)), torch.randn(2, 3, 32, 48, device=device)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)

    def outputs_and_gradient(dtype):
        for module in (fused_backbone, fused_relu):  # fp32 through the fused code allows a tight tolerance
            monkeypatch.setattr(module, "half_type", lambda tensor: dtype)
        logits = model.proposal_generator.predict(model.backbone(images)).logits
        return logits, gradient(model, logits.square().sum())

    for _ in range(2):  # the second round finds the first one's norms in the cache
        for buffer in model.backbone.buffers():
            buffer.uniform_(0.5, 1.5)
        for fused, stock in zip(outputs_and_gradient(torch.float32), outputs_and_gradient(None), strict=True):
            assert 0 < (fused - stock).norm() / stock.norm() < 2e-3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("channels", "adds"), [(24, True), (24, False), (5, True)])
def test_conv_relu(kernel_device, dtype, channels, adds):
    conv = torch.nn.Conv2d(3, channels, 3, 2, 1).to(kernel_device, dtype)
    images, residual = (
        torch.randn(size).to(kernel_device, dtype) for size in ((2, 3, 21, 30), (2, channels, 11, 15))
    )
    images[0, 0, 0, 0] = torch.nan
    fused = fused_relu.conv_relu(conv, images, residual=residual if adds else None)
    tolerance = 1e-5 if dtype == torch.float32 else 0.04
    torch.testing.assert_close(
        fused, (conv(images) + adds * residual).relu(), atol=tolerance, rtol=0, equal_nan=True
    )


def test_linear_relu():
    tensors = [torch.randn(size, requires_grad=True) for size in ((5, 3), (4, 3), (4,))]
    outputs = torch.ops.daod.linear_relu(*tensors), torch.nn.functional.linear(*tensors).relu()
    torch.testing.assert_close(*((out, torch.autograd.grad(out.square().sum(), tensors)) for out in outputs))
