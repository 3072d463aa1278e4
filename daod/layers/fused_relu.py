"""Convolutions and linear layers with their bias and ReLU in fewer passes over memory."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import cpu_convolution, native, winograd
from .cpu_convolution import Geometry, is_large_on_cpu
from .precision import half_type


def _add_bias_and_relu_on_gpu(outputs: Tensor, bias: Tensor, residual: Tensor | None) -> None:
    """In place and in one pass, on channels-last `outputs` [B, C, H, W]."""
    if residual is not None:
        assert residual.shape == outputs.shape
        residual = residual.contiguous(memory_format=torch.channels_last)
    native.call_cuda(
        "bias_relu",
        outputs.device,
        cells=outputs,
        bias=bias.contiguous(),
        residual=residual,
        count=outputs.numel(),
        channels=outputs.shape[1],
        type=native.CUDA_TYPES.index(outputs.dtype),
    )


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        kernel: Tensor,
        bias: Tensor | None,
        residual: Tensor | None,
        geometry: Geometry,
        relu: bool,
    ) -> Tensor:
        if is_large_on_cpu(inputs, kernel):
            outputs = cpu_convolution.convolve(inputs, kernel, bias, geometry, residual, relu)
        elif relu and bias is not None and native.takes_cuda_kernel(inputs):
            outputs = F.conv2d(inputs, kernel, None, *geometry).contiguous(memory_format=torch.channels_last)
            _add_bias_and_relu_on_gpu(outputs, bias, residual)
        else:
            outputs = F.conv2d(inputs, kernel, bias, *geometry)
            if residual is not None:
                outputs += residual
            if relu:
                outputs.relu_()
        ctx.geometry = geometry
        ctx.save_for_backward(inputs, kernel, outputs if relu else None)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, kernel, rectified = ctx.saved_tensors
        if rectified is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, rectified, 0)
        wanted = ctx.needs_input_grad[:3]
        if cpu_convolution.takes_winograd(inputs, kernel, ctx.geometry):
            gradients = winograd.gradients(gradient, inputs, kernel, wanted)
        else:
            gradients = torch.ops.aten.convolution_backward(
                gradient,
                inputs,
                kernel,
                bias_sizes=[len(kernel)],
                transposed=False,
                output_padding=[0, 0],
                output_mask=wanted,
                **ctx.geometry._asdict(),
            )
        grad_residual = gradient if ctx.needs_input_grad[3] else None
        return *gradients, grad_residual, None, None


def convolution(conv: Any, inputs: Tensor, kernel: Tensor | None = None) -> Tensor:
    """As `conv_relu` without the ReLU. With a `kernel` to use instead of the module's, there is no bias."""
    kernel, bias = (conv.weight, conv.bias) if kernel is None else (kernel, None)
    if not is_large_on_cpu(inputs, kernel):
        return F.conv2d(inputs, kernel, bias, *Geometry.of(conv))
    return _Convolution.apply(*_cast(inputs, kernel, bias, None), Geometry.of(conv), False)


def _cast(inputs: Tensor, *others: Tensor | None) -> list[Tensor | None]:
    dtype = half_type(inputs) or inputs.dtype
    return [None if tensor is None else tensor.to(dtype) for tensor in (inputs, *others)]


def conv_relu(
    conv: Any,
    inputs: Tensor,
    weights: tuple[Tensor, Tensor] | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """relu(conv(inputs) + residual), in autocast's type if it is on.

    Args:
        conv: a module with the attributes of `nn.Conv2d`. Its `forward` is not called.
        inputs: [B, C, H, W].
        weights: a kernel and a bias to use instead of the module's. Needed if it has no bias.
        residual: of the result's shape.

    Returns:
        [B, C', H', W'].
    """
    kernel, bias = weights or (conv.weight, conv.bias)
    return _Convolution.apply(*_cast(inputs, kernel, bias, residual), Geometry.of(conv), True)


def linear_relu(linear: nn.Linear, inputs: Tensor) -> Tensor:
    """relu(linear(inputs)), from [..., C] to [..., C']. Under autocast on a GPU it is one kernel."""
    dtype = half_type(inputs) if inputs.is_cuda else None
    if dtype is None:
        return linear(inputs).relu()
    rows = inputs.flatten(0, -2).to(dtype)
    outputs = torch.ops.daod.linear_relu(rows, linear.weight.to(dtype), linear.bias.to(dtype))
    return outputs.unflatten(0, inputs.shape[:-1])


# An operator of its own, because the compiler would take PyTorch's apart again.
torch.library.define("daod::linear_relu", "(Tensor inputs, Tensor weight, Tensor bias) -> Tensor")


@torch.library.impl("daod::linear_relu", "CompositeExplicitAutograd")
def _linear_relu(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch._addmm_activation(bias, inputs, weight.T)


@torch.library.register_fake("daod::linear_relu")
def _fake(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return inputs.new_empty(inputs.shape[0], weight.shape[0])


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    rows, weight, _ = inputs
    ctx.save_for_backward(rows, weight, output)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    inputs, weight, outputs = ctx.saved_tensors
    gradient = torch.ops.aten.threshold_backward(gradient, outputs, 0)
    return gradient @ weight, gradient.T @ inputs, gradient.sum(0)


torch.library.register_autograd("daod::linear_relu", _backward, setup_context=_save)
