"""The CPU's fast convolutions against PyTorch's in double precision."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_layers import BACKBONES, logits_and_gradient, stock_and_fused
from torch.nn import functional as F

from daod.layers import cpu_convolution, fused_relu, winograd

CAPABILITY = torch.backends.cpu.get_cpu_capability()
INSTRUCTIONS = {"AVX512": ["AVX2", "AVX512"], "AVX2": ["AVX2"]}.get(CAPABILITY, [])
pytestmark = pytest.mark.skipif(not INSTRUCTIONS, reason="the kernels need AVX2")


def relative_error(actual, expected):
    return (actual.double() - expected).norm() / expected.norm().clamp(min=1e-30)


@pytest.mark.parametrize("instructions", INSTRUCTIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 4e-3)])
@given(
    size=st.tuples(st.integers(1, 3), st.integers(1, 30), st.integers(1, 30)),
    channels=st.tuples(st.sampled_from([32, 96]), st.sampled_from([32, 64])),
    nonzero_share=st.sampled_from([0.0, 0.01, 1.0]),
)
def test_winograd_and_its_gradients(
    monkeypatch, instructions, dtype, tolerance, size, channels, nonzero_share
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    images, height, width = size
    shapes = (images, channels[0], height, width), (channels[1], channels[0], 3, 3), (channels[1],)
    inputs, kernel, bias = (torch.randn(shape).to(dtype) for shape in shapes)
    exact = [tensor.double().requires_grad_() for tensor in (inputs, kernel, bias)]
    expected = F.conv2d(*exact, padding=1)
    assert relative_error(winograd.convolve(inputs, kernel, bias, False), expected) < tolerance
    assert relative_error(winograd.convolve(inputs, kernel, bias, True), expected.relu()) < tolerance

    gradient = (torch.randn(expected.shape) * (torch.rand(images, 1, height, width) < nonzero_share)).to(
        dtype
    )
    actual = winograd.gradients(gradient, inputs, kernel, [True] * 3)
    for own, wanted in zip(actual, torch.autograd.grad(expected, exact, gradient.double()), strict=True):
        assert own.shape == wanted.shape and relative_error(own, wanted) < tolerance


def test_the_result_does_not_depend_on_the_threads(monkeypatch):
    inputs, kernel = torch.randn(2, 32, 33, 41), torch.randn(32, 32, 3, 3)
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        outputs = winograd.convolve(inputs, kernel, None, False)
        results.append([outputs, *winograd.gradients(outputs, inputs, kernel, [True] * 3)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_nan_is_not_lost_in_the_relu():
    conv = torch.nn.Conv2d(64, 64, 3, padding=1)
    inputs = torch.randn(1, 64, 32, 32)
    inputs[0, 0, 5, 5] = torch.nan
    assert cpu_convolution.takes_winograd(inputs, conv.weight, cpu_convolution.Geometry.of(conv))
    assert fused_relu.conv_relu(conv, inputs)[0, :, 4:7, 4:7].isnan().all()


@pytest.mark.parametrize("backbone", ["basic blocks", "bottlenecks"])
def test_a_backbone_on_large_maps_computes_what_detectron2s_does(backbone, monkeypatch):
    monkeypatch.setattr(cpu_convolution, "_LEAST_PRODUCTS", 0)
    stock, fused = stock_and_fused(BACKBONES[backbone])
    images = torch.randn(2, 3, 64, 96)
    results = zip(logits_and_gradient(fused, images), logits_and_gradient(stock, images), strict=True)
    for actual, expected in results:
        assert 0 < relative_error(actual, expected) < 2e-3
