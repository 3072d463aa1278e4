"""Detectron2's ResNet, FPN and heads with fewer passes over their maps, under mixed precision.

Frozen norms scale the kernel instead of the much larger output, and a convolution's bias, shortcut and
ReLU share one pass. In fp32 each part stays Detectron2's own, bit for bit.
"""

from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling import FPN
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, BottleneckBlock
from torch import Tensor, nn
from torch.nn import functional as F

from .compiled import compiled
from .fused_relu import conv_relu
from .precision import half_type


class _ScaledKernel(torch.autograd.Function):
    """Scales and rounds in one launch."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.scale = scale
        if weight.is_cpu:  # whose rounding loop would not be vectorised
            return (weight * scale).to(dtype)
        return torch.mul(weight, scale, out=torch.empty_like(weight, dtype=dtype))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.scale, None, None


def _folded(conv: Conv2d, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The kernel and bias that stand for a convolution and its frozen norm."""
    norm, kind = conv.norm, (dtype, conv.weight.device)
    state = [(buffer.data_ptr(), buffer._version) for buffer in norm._buffers.values() if buffer is not None]
    cache = vars(conv).setdefault("_folded_norms", {})
    if kind not in cache or cache[kind][0] != state:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        fresh = [scale.view(-1, 1, 1, 1), (norm.bias - norm.running_mean * scale).to(dtype)]
        if kind in cache:  # in place, because a CUDA graph may have recorded the addresses
            fresh = [old.copy_(new) for old, new in zip(cache[kind][1:], fresh, strict=True)]
        cache[kind] = state, *fresh
    _, scale, bias = cache[kind]
    return _ScaledKernel.apply(conv.weight, scale, dtype), bias


@compiled
def _max_pool(features: Tensor) -> Tensor:
    return F.max_pool2d(features, 3, 2, 1)


class _Stem(BasicStem):
    def forward(self, images: Tensor) -> Tensor:
        if not (dtype := half_type(images)):
            return super().forward(images)
        return _max_pool(conv_relu(self.conv1, images, _folded(self.conv1, dtype)))


class _Block(nn.Module):
    shortcut: Conv2d | None

    def forward(self, inputs: Tensor) -> Tensor:
        if not (dtype := half_type(inputs)):
            return super().forward(inputs)
        *first, last = (conv for name, conv in self.named_children() if name != "shortcut")
        hidden, residual, (kernel, bias) = inputs, inputs, _folded(last, dtype)
        for conv in first:
            hidden = conv_relu(conv, hidden, _folded(conv, dtype))
        if self.shortcut is not None:
            shortcut_kernel, shortcut_bias = _folded(self.shortcut, dtype)
            residual, bias = self.shortcut._conv_forward(inputs, shortcut_kernel, None), bias + shortcut_bias
        return conv_relu(last, hidden, (kernel, bias), residual)


class _BasicBlock(_Block, BasicBlock):
    pass


class _BottleneckBlock(_Block, BottleneckBlock):
    pass


class _ConvWithRelu(Conv2d):
    def forward(self, inputs: Tensor) -> Tensor:
        return conv_relu(self, inputs) if half_type(inputs) else super().forward(inputs)


@compiled
def _add_enlarged(fine: Tensor, coarse: Tensor) -> Tensor:
    """Adds each coarse cell to its four fine ones. Autocast would make `interpolate` use fp32."""
    cells = fine.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
    return (
        (cells + coarse.permute(0, 2, 3, 1)[:, :, None, :, None])
        .flatten(3, 4)
        .flatten(1, 2)
        .permute(0, 3, 1, 2)
    )


class _FPN(FPN):
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if not half_type(images):
            return super().forward(images)
        maps, merged = self.bottom_up(images), None
        outputs: list[Tensor] = []
        for name, lateral, output in zip(
            self.in_features[::-1], self.lateral_convs, self.output_convs, strict=True
        ):
            merged = lateral(maps[name]) if merged is None else _add_enlarged(lateral(maps[name]), merged)
            outputs.insert(0, output(merged))
        if self.top_block is not None:
            outputs += self.top_block(
                (dict(zip(self._out_features, outputs, strict=False)) | maps)[self.top_block.in_feature]
            )
        return dict(zip(self._out_features, outputs, strict=True))


_FOLDING = {BasicStem: _Stem, BasicBlock: _BasicBlock, BottleneckBlock: _BottleneckBlock}


def fuse_layers(model: nn.Module) -> None:
    """In place. Parameter names and values don't change."""
    module: Any
    for module in model.modules():
        kind = type(module)
        if kind in _FOLDING and all(isinstance(conv.norm, FrozenBatchNorm2d) for conv in module.children()):
            module.__class__ = _FOLDING[kind]
        elif kind is FPN and module._fuse_type == "sum":
            module.__class__ = _FPN
        elif (
            kind is Conv2d
            and type(module.activation) is nn.ReLU
            and not module.norm
            and module.bias is not None
        ):
            module.__class__ = _ConvWithRelu
