"""3×3 convolutions on a CPU with a quarter of the multiplications: the kernels in csrc/winograd."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from . import native

_TILE = 4
_CHANNEL_MULTIPLE = 32
# Fewer tiles do not repay transforming the kernel. The direct convolution is twice as fast in bf16.
_LEAST_TILES = {torch.float32: 24, torch.bfloat16: 128}


def suits(inputs: Tensor, kernel: Tensor) -> bool:
    """Whether it can convolve `inputs` [B, C, H, W] on a CPU with `kernel` [C', C, 3, 3], and gains by it."""
    images, _, height, width = inputs.shape
    tiles = images * math.ceil(height / _TILE) * math.ceil(width / _TILE)
    return (
        tiles >= _LEAST_TILES.get(inputs.dtype, math.inf)
        and min(height, width) >= 2 * _TILE  # in a smaller map, most of each tile may be padding
        and all(channels % _CHANNEL_MULTIPLE == 0 for channels in kernel.shape[:2])
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and native.has_kernels("cpu")
    )


def convolve(inputs: Tensor, kernel: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """As `F.conv2d` with a padding of 1, and then perhaps a ReLU."""
    outputs = inputs.new_empty(len(inputs), *inputs.shape[2:], len(kernel))
    bias = None if bias is None else bias.float().contiguous()
    by_input = _channels_last(kernel).flatten(1).T.unflatten(0, (3, 3, -1)).permute(2, 0, 1, 3).contiguous()
    _call("winograd_conv", inputs, by_input, outputs, bias=bias, relu=relu, skips_zeros=False)
    return outputs.permute(0, 3, 1, 2)


def gradients(
    gradient: Tensor, inputs: Tensor, kernel: Tensor, wanted: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """Those of the inputs, the kernel and the bias that are `wanted`, from that of `convolve`'s result.

    Tiles where it is zero cost nothing. In a detector that is most of them: all but the sampled anchors
    and ROIs.
    """
    of_inputs, of_kernel, of_bias = wanted
    return (
        _input_gradient(gradient, kernel) if of_inputs else None,
        _kernel_gradient(gradient, inputs) if of_kernel else None,
        gradient.sum((0, 2, 3)) if of_bias else None,
    )


def _input_gradient(gradient: Tensor, kernel: Tensor) -> Tensor:
    outputs = gradient.new_zeros(len(gradient), *gradient.shape[2:], kernel.shape[1])
    turned = _channels_last(kernel.flip(2, 3))
    _call("winograd_conv", gradient, turned, outputs, bias=None, relu=False, skips_zeros=True)
    return outputs.permute(0, 3, 1, 2)


def _kernel_gradient(gradient: Tensor, inputs: Tensor) -> Tensor:
    by_input = inputs.new_empty(inputs.shape[1], 3, 3, gradient.shape[1])
    _call("winograd_kernel_gradient", inputs, by_input, _channels_last(gradient))
    return by_input.permute(3, 0, 1, 2).contiguous(memory_format=torch.channels_last)


def _channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).contiguous()


def _call(name: str, inputs: Tensor, kernel: Tensor, out: Tensor, **others: Tensor | bool | None) -> None:
    """For `inputs` [B, C, H, W], `kernel` [C, 3, 3, C'] and `out` [B, H, W, C']."""
    images, channels, height, width = inputs.shape
    if kernel.shape != (channels, 3, 3, out.shape[3]) or not inputs.dtype == kernel.dtype == out.dtype:
        raise ValueError(f"the kernel does not fit maps {tuple(inputs.shape)} of {inputs.dtype}")
    native.call_cpu(
        name,
        maps=_channels_last(inputs),
        kernel=kernel,
        out=out,
        images=images,
        height=height,
        width=width,
        inputs=channels,
        outputs=out.shape[3],
        is_bf16=inputs.dtype == torch.bfloat16,
        has_avx512=torch.backends.cpu.get_cpu_capability() == "AVX512",
        **others,
    )
