"""Convolutions that absorb their frozen batch norm."""

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn


class FoldedConv2d(Conv2d):
    """Scales the kernel instead of the much larger output, under mixed precision.

    In fp32 it stays Detectron2's own, so that evaluation equals the stock model bit for bit.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(inputs.device.type):
            return super().forward(inputs)
        norm = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        bias = norm.bias - norm.running_mean * scale
        outputs = self._conv_forward(inputs, self.weight * scale.view(-1, 1, 1, 1), bias)
        return outputs if self.activation is None else self.activation(outputs)


def fold_frozen_norms(model: nn.Module) -> None:
    """In place. Parameter names and values don't change."""
    for module in model.modules():
        if type(module) is Conv2d and module.bias is None and isinstance(module.norm, FrozenBatchNorm2d):
            module.__class__ = FoldedConv2d
