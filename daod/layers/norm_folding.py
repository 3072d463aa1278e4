"""A frozen batch norm as part of the convolution before it."""

from dataclasses import dataclass
from typing import Any

import torch
from detectron2.layers import Conv2d
from torch import Tensor


class _ScaledKernel(torch.autograd.Function):
    """Scales a kernel and rounds it to half precision, on a GPU in one launch."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.scale = scale
        if weight.is_cpu:  # whose rounding loop would not be vectorised
            return (weight * scale).to(dtype)
        return torch.mul(weight, scale, out=torch.empty_like(weight, dtype=dtype))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.scale, None, None


@dataclass
class _Affine:
    """What a frozen norm does to each of its C channels."""

    scale: Tensor  # [C, 1, 1, 1], in fp32
    bias: Tensor  # [C]
    buffer_versions: list[tuple[int, int]]  # of the norm's buffers when these were computed


class NormFolding:
    """Scales a convolution's kernel by its frozen norm, which spares scaling the much larger output.

    Each norm's scale and bias are kept until its buffers change, as they do when weights are loaded.
    """

    def __init__(self) -> None:
        self._cache: dict[tuple[Conv2d, torch.dtype, torch.device], _Affine] = {}

    def __call__(self, conv: Conv2d, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Fold one norm.

        Args:
            conv: has no bias, and a `FrozenBatchNorm2d` as its `norm`.
            dtype: of the results.

        Returns:
            The kernel [C', C, k, k] and the bias [C'] that stand for both. Gradients reach `conv.weight`.
        """
        affine = self._affine(conv, dtype)
        return _ScaledKernel.apply(conv.weight, affine.scale, dtype), affine.bias

    def _affine(self, conv: Conv2d, dtype: torch.dtype) -> _Affine:
        norm = conv.norm
        versions = [(buffer.data_ptr(), buffer._version) for buffer in norm.buffers()]
        key = (conv, dtype, conv.weight.device)
        cached = self._cache.get(key)
        if cached is not None and cached.buffer_versions == versions:
            return cached

        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        bias = norm.bias - norm.running_mean * scale
        fresh = _Affine(scale.view(-1, 1, 1, 1), bias.to(dtype), versions)
        if cached is not None:  # in place, because a CUDA graph may have recorded the addresses
            fresh.scale = cached.scale.copy_(fresh.scale)
            fresh.bias = cached.bias.copy_(fresh.bias)
        self._cache[key] = fresh
        return fresh
