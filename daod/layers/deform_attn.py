"""Multi-scale deformable attention: the operator, its kernels and its form in plain PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from . import native

Shapes = Sequence[Sequence[int]]

_CUDA_MAX_LEVELS = 32


@torch.compiler.assume_constant_result
def _exporting() -> bool:
    """Called, not traced: the compiler would take `is_exporting` for true, and drop the kernel."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def ms_deform_attn(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """Each query's weighted sum of bilinear samples from a feature pyramid.

    Args:
        value: [B, S, H, D], the levels' cells one after another.
        shapes: each level's (height, width).
        locations: [B, Q, H, L, P, 2] as (x, y), where 0 and 1 are a level's outer edges. The map is
            zero outside; a NaN or infinite location contributes nothing and gets no gradient.
        weights: [B, Q, H, L, P].
    Returns:
        [B, Q, H·D] in the type of `value`. The arithmetic is at least fp32, also under autocast.
    """
    if isinstance(shapes, Tensor):
        shapes = shapes.tolist()
    exact = torch.promote_types(value.dtype, torch.float32)
    locations, weights = locations.to(exact), weights.to(exact)
    beyond_cuda = value.is_cuda and (value.dtype not in native.CUDA_TYPES or len(shapes) > _CUDA_MAX_LEVELS)
    if _exporting() or beyond_cuda or not native.has_kernels(value.device.type):
        return grid_sample_attn(value, shapes, locations, weights)
    return torch.ops.daod.ms_deform_attn(
        value, [side for shape in shapes for side in shape], locations, weights
    )


def implementation(device_type: str) -> str:
    """What `ms_deform_attn` runs on this kind of device, for the log."""
    if native.has_kernels(device_type):
        return f"daod's {device_type.upper()} kernel"
    return f"grid_sample, which is slower: no {device_type.upper()} kernel was built"


def grid_sample_attn(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """The same operator from PyTorch's own, for export and for devices without a kernel."""
    batch, _, heads, channels = value.shape
    near = ((locations > -1) & (locations < 2)).all(-1)
    grids = torch.where(near[..., None], 2 * locations - 1, 4).transpose(1, 2).flatten(0, 1)
    weights = torch.where(near, weights, 0).transpose(1, 2).flatten(0, 1)
    maps = value.to(locations.dtype).permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in shapes], -1)
    sums = []
    for level, (cells, (height, width)) in enumerate(zip(maps, shapes, strict=True)):
        image = cells.reshape(batch * heads, channels, height, width)
        samples = F.grid_sample(image, grids[:, :, level], align_corners=False)
        sums.append((samples * weights[:, None, :, level]).sum(-1))
    total = sum(sums[1:], sums[0]).reshape(batch, heads * channels, locations.shape[1])
    return total.transpose(1, 2).to(value.dtype)


def _sizes(value: Tensor, shapes: list[int], locations: Tensor, weights: Tensor) -> tuple[int, ...]:
    """B, S, H, D, Q, L, P. The kernels trust these, so they are checked here."""
    if value.dim() == 4 and weights.dim() == 5 and min(shapes, default=0) > 0:
        (batch, _, heads, channels), (_, queries, _, _, points) = value.shape, weights.shape
        cells, levels = sum(h * w for h, w in zip(shapes[::2], shapes[1::2], strict=True)), len(shapes) // 2
        samples = batch, queries, heads, levels, points
        exact = torch.promote_types(value.dtype, torch.float32)
        if (
            (value.shape[1], weights.shape, locations.shape) == (cells, samples, (*samples, 2))
            and value.device == locations.device == weights.device
            and locations.dtype == weights.dtype == exact
        ):
            return batch, cells, heads, channels, queries, levels, points
    given = ", ".join(f"{tuple(tensor.shape)} on {tensor.device}" for tensor in (value, locations, weights))
    raise ValueError(
        "ms_deform_attn needs value [B, S, H, D], locations [B, Q, H, L, P, 2] and weights [B, Q, H, L, P] "
        f"on one device, with S the cells of the L levels; got {given} for the levels {shapes}"
    )


def _run(
    on_gpu: bool,
    value: Tensor,
    shapes: list[int],
    locations: Tensor,
    weights: Tensor,
    grad: Tensor | None = None,
) -> Any:
    """The output or, given the output's gradient, the gradients of the three inputs in at least fp32."""
    batch, cells, heads, channels, queries, levels, points = sizes = _sizes(value, shapes, locations, weights)
    dtype, idle = value.dtype, 0 in sizes
    locations, weights = locations.contiguous(), weights.contiguous()
    if locations.storage_offset() % 2:  # the GPU loads (x, y) in one aligned piece
        locations = locations.clone()
    # A CPU's cache holds one head's map only if its cells are adjacent. Few samples don't repay the copy.
    order = (0, 2, 1, 3) if not on_gpu and queries * levels * points > 2 * cells else (0, 1, 2, 3)
    working = dtype if on_gpu else locations.dtype
    value = (
        value.permute(order).to(working, memory_format=torch.contiguous_format).contiguous().permute(order)
    )
    new = torch.zeros_like if idle else torch.empty_like
    gradients: Sequence[Any] = [None] * 3
    if grad is None:
        output = (value.new_zeros if idle else value.new_empty)(batch, queries, heads * channels)
    else:
        output = grad.to(working).contiguous()
        gradients = [torch.zeros_like(value, dtype=locations.dtype), new(locations), new(weights)]
    arguments = (value, locations, weights, output, *gradients, torch.tensor(shapes, device="cpu"), *sizes)
    if on_gpu and not idle:
        native.call_cuda("deform_attn", value.device, *arguments, native.CUDA_TYPES.index(dtype))
    elif not idle:
        native.call_cpu("deform_attn", *arguments, value.stride(1), value.stride(2), working == torch.float64)
    return output.to(dtype) if grad is None else (gradients[0].contiguous(), *gradients[1:])


_INPUTS = "Tensor value, SymInt[] shapes, Tensor locations, Tensor weights"
torch.library.define("daod::ms_deform_attn", f"({_INPUTS}) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
torch.library.define("daod::ms_deform_attn_backward", f"({_INPUTS}, Tensor grad) -> (Tensor, Tensor, Tensor)")
for _name in ("daod::ms_deform_attn", "daod::ms_deform_attn_backward"):
    torch.library.impl(_name, "cpu", lambda *inputs: _run(False, *inputs))
    torch.library.impl(_name, "cuda", lambda *inputs: _run(True, *inputs))


@torch.library.register_fake("daod::ms_deform_attn")
def _fake_forward(value: Tensor, shapes: list[int], locations: Tensor, weights: Tensor) -> Tensor:
    return value.new_empty(value.shape[0], weights.shape[1], value.shape[2] * value.shape[3])


@torch.library.register_fake("daod::ms_deform_attn_backward")
def _fake_backward(
    value: Tensor, shapes: list[int], locations: Tensor, weights: Tensor, grad: Tensor
) -> tuple[Tensor, ...]:
    return tuple(locations.new_empty(tensor.shape) for tensor in (value, locations, weights))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    value, ctx.shapes, locations, weights = inputs
    ctx.save_for_backward(value, locations, weights)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    value, locations, weights = ctx.saved_tensors
    grad_value, *others = torch.ops.daod.ms_deform_attn_backward(value, ctx.shapes, locations, weights, grad)
    return grad_value.to(value.dtype), None, *others


torch.library.register_autograd("daod::ms_deform_attn", _backward, setup_context=_save)
