"""Convolutions and linear layers with their bias and ReLU in fewer passes over memory."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import native
from .precision import half_type


class _ConvRelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, kernel: Tensor, bias: Tensor, residual: Tensor | None, conv: nn.Conv2d
    ) -> Tensor:
        geometry: Any = conv.stride, conv.padding, conv.dilation, conv.groups
        if native.takes_cuda_kernel(inputs):
            outputs = F.conv2d(inputs, kernel, None, *geometry).contiguous(memory_format=torch.channels_last)
            added = None if residual is None else residual.contiguous(memory_format=torch.channels_last)
            assert added is None or added.shape == outputs.shape
            sizes = outputs.numel(), outputs.shape[1], native.CUDA_TYPES.index(outputs.dtype)
            native.call_cuda("bias_relu", outputs.device, outputs, bias.contiguous(), added, *sizes)
        else:
            outputs = F.conv2d(inputs, kernel, bias, *geometry)
            outputs = (outputs if residual is None else outputs.add_(residual)).relu_()
        ctx.geometry = geometry
        ctx.save_for_backward(inputs, kernel, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, kernel, outputs), (*geometry, groups) = ctx.saved_tensors, ctx.geometry
        gradient = torch.ops.aten.threshold_backward(gradient, outputs, 0)
        gradients = torch.ops.aten.convolution_backward(
            gradient,
            inputs,
            kernel,
            [len(kernel)],
            *geometry,
            False,
            [0, 0],
            groups,
            ctx.needs_input_grad[:3],
        )
        return *gradients, gradient if ctx.needs_input_grad[3] else None, None


def conv_relu(
    conv: Any,
    inputs: Tensor,
    weights: tuple[Tensor, Tensor] | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """relu(conv(inputs) + residual), with another kernel and bias if `weights` are given."""
    assert weights or conv.bias is not None
    dtype = half_type(inputs) or inputs.dtype
    tensors = (inputs, *(weights or (conv.weight, conv.bias)), residual)
    return _ConvRelu.apply(*(None if tensor is None else tensor.to(dtype) for tensor in tensors), conv)


def linear_relu(linear: nn.Linear, inputs: Tensor) -> Tensor:
    if not (inputs.is_cuda and (dtype := half_type(inputs))):
        return linear(inputs).relu()
    tensors = (tensor.to(dtype) for tensor in (inputs.flatten(0, -2), linear.weight, linear.bias))
    return torch.ops.daod.linear_relu(*tensors).unflatten(0, inputs.shape[:-1])


# An operator of its own, because the compiler would take PyTorch's apart again.
torch.library.define("daod::linear_relu", "(Tensor inputs, Tensor weight, Tensor bias) -> Tensor")


@torch.library.impl("daod::linear_relu", "CompositeExplicitAutograd")
def _linear_relu(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch._addmm_activation(bias, inputs, weight.T)


@torch.library.register_fake("daod::linear_relu")
def _fake(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return inputs.new_empty(inputs.shape[0], weight.shape[0])


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2], output)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    inputs, weight, outputs = ctx.saved_tensors
    gradient = torch.ops.aten.threshold_backward(gradient, outputs, 0)
    return gradient @ weight, gradient.T @ inputs, gradient.sum(0)


torch.library.register_autograd("daod::linear_relu", _backward, setup_context=_save)
