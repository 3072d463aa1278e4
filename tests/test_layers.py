import copy

import pytest
import torch
import torchvision
from detectron2.modeling import build_backbone
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.proposal_generator.rpn import StandardRPNHead
from helpers import assert_identical, gradient, needs_gpu, random_boxes, tiny_config
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from daod.layers import boxes as box_ops
from daod.layers import fused_backbone, fused_relu, keyed_uniform, scale_gradient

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


FOUR_STAGES = {
    "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3", "res4", "res5"],
    "MODEL.FPN.IN_FEATURES": ["res3", "res4", "res5"],
    "MODEL.FPN.OUT_CHANNELS": 32,
}
BACKBONES = {
    "basic blocks": {},
    "bottlenecks": {"MODEL.RESNETS.DEPTH": 50, "MODEL.RESNETS.RES2_OUT_CHANNELS": 256},
    "group norms": {"MODEL.RESNETS.NORM": "GN"},
    "P6 from P5": FOUR_STAGES | {"MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone"},
    "P6 and P7 from res5": FOUR_STAGES | {"MODEL.BACKBONE.NAME": "build_retinanet_resnet_fpn_backbone"},
}


def stock_and_fused(settings, device="cpu"):
    """Detectron2's backbone with an RPN head, and a fused copy."""
    cfg = tiny_config({"MODEL.RESNETS.NORM": "FrozenBN", "MODEL.BACKBONE.FREEZE_AT": 0} | settings)
    head = StandardRPNHead(in_channels=32, num_anchors=3)
    stock = torch.nn.ModuleDict({"backbone": build_backbone(cfg), "head": head}).to(device)
    fused = copy.deepcopy(stock)
    fused_backbone.fuse_layers(fused)
    return stock, fused


def logits_and_gradient(model, images):
    by_level, _ = model.head(list(model.backbone(images).values()))
    logits = torch.cat([level.flatten() for level in by_level])
    return logits, gradient(model, logits.square().sum())


@pytest.mark.parametrize("backbone", BACKBONES)
def test_fused_layers_are_detectron2s_in_fp32(backbone):
    stock, fused = stock_and_fused(BACKBONES[backbone])
    images = torch.randn(2, 3, 32, 64)
    assert list(fused.state_dict()) == list(stock.state_dict())
    assert fused.backbone.output_shape() == stock.backbone.output_shape()
    assert fused.backbone.size_divisibility == stock.backbone.size_divisibility
    assert_identical(logits_and_gradient(fused, images), logits_and_gradient(stock, images))


def test_fusing_keeps_the_parameters_the_mode_and_the_random_state():
    model, _ = stock_and_fused({})
    model.eval()
    parameters = [(name, id(parameter)) for name, parameter in model.named_parameters()]
    random_state = torch.get_rng_state()
    fused_backbone.fuse_layers(model)
    kinds = {type(module).__name__ for module in model.modules()}
    assert kinds >= {"FusedStem", "FusedResidualBlock", "FusedFPN", "FusedConvRelu"}
    assert [(name, id(parameter)) for name, parameter in model.named_parameters()] == parameters
    assert not any(module.training for module in model.modules())
    assert torch.get_rng_state().equal(random_state)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("backbone", ["basic blocks", "bottlenecks"])
def test_folded_norms_compute_what_detectron2s_do(device, backbone, monkeypatch):
    stock, fused = stock_and_fused(BACKBONES[backbone], device)
    images = torch.randn(2, 3, 32, 64, device=device)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    for module in (fused_backbone, fused_relu):  # fp32 through autocast's path allows a tight tolerance
        monkeypatch.setattr(module, "half_type", lambda tensor: torch.float32)

    for _ in range(2):  # the second round finds the first one's norms in the cache
        for buffer in stock.buffers():
            buffer.uniform_(0.5, 1.5)
        fused.load_state_dict(stock.state_dict())
        results = zip(logits_and_gradient(fused, images), logits_and_gradient(stock, images), strict=True)
        for actual, expected in results:
            assert 0 < (actual - expected).norm() / expected.norm() < 2e-3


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
