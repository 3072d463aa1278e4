"""The fastest way to do a large convolution, or a linear layer, on a CPU. Nothing here tracks gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import winograd

_LEAST_PRODUCTS = 30_000_000  # less work takes under half a millisecond anyway


class Geometry(NamedTuple):
    """The arguments of `F.conv2d` after the bias."""

    stride: Sequence[int] = (1, 1)
    padding: Sequence[int] = (0, 0)
    dilation: Sequence[int] = (1, 1)
    groups: int = 1

    @staticmethod
    def of(conv: Any) -> "Geometry":
        return Geometry(conv.stride, conv.padding, conv.dilation, conv.groups)


def is_large_on_cpu(inputs: Tensor, weight: Tensor) -> bool:
    """Whether the layer with this `weight` [C', C, ...] should take the functions below for its `inputs`."""
    if not inputs.is_cpu or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    products = inputs.numel() // weight.shape[1] * weight.numel()
    is_supported = inputs.dtype in (torch.float32, torch.bfloat16) and torch.backends.mkldnn.is_available()
    return is_supported and products >= _LEAST_PRODUCTS


def takes_winograd(inputs: Tensor, kernel: Tensor, geometry: Geometry) -> bool:
    is_plain = kernel.shape[2:] == (3, 3) and geometry == Geometry(padding=(1, 1))
    return is_plain and is_large_on_cpu(inputs, kernel) and winograd.suits(inputs, kernel)


def convolve(
    inputs: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    residual: Tensor | None,
    relu: bool,
) -> Tensor:
    """`F.conv2d`, plus the `residual`, and then perhaps a ReLU."""
    if takes_winograd(inputs, kernel, geometry):
        outputs = winograd.convolve(inputs, kernel, bias, relu and residual is None)
        if residual is None:
            return outputs
        outputs += residual
        return outputs.relu_() if relu else outputs

    # oneDNN does it all in one pass. PyTorch would give some fp32 layers to MKL, which is slow on AMD.
    arguments = kernel, bias, geometry.padding, geometry.stride, geometry.dilation, geometry.groups
    fused = torch.ops.mkldnn._convolution_pointwise
    if residual is None:
        return fused(inputs, *arguments, "relu" if relu else "none", [], "")
    return fused.binary(inputs, residual, *arguments, "add", 1.0, "relu" if relu else None, [], "")
