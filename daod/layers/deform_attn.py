"""Multi-scale deformable attention: the operator, its kernels and its form in plain PyTorch."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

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
        value: [B, S, H, D], the S cells of all levels one after another, in H heads of D channels.
        shapes: the (height, width) of each of the L levels.
        locations: [B, Q, H, L, P, 2], P points for each of Q queries, as (x, y), where 0 and 1 are a level's
            outer edges. The map is zero outside; a NaN or infinite location contributes nothing and gets
            no gradient.
        weights: [B, Q, H, L, P].

    Returns:
        [B, Q, H·D] in the type of `value`. The arithmetic is at least fp32, also under autocast.
    """
    if isinstance(shapes, Tensor):
        shapes = shapes.tolist()
    dtype = _arithmetic_type(value)
    if not locations.dtype == weights.dtype == dtype:
        locations = locations.to(dtype)
        weights = weights.to(dtype)
    beyond_cuda = value.is_cuda and (value.dtype not in native.CUDA_TYPES or len(shapes) > _CUDA_MAX_LEVELS)
    if _exporting() or beyond_cuda or not native.has_kernels(value.device):
        return grid_sample_attn(value, shapes, locations, weights)
    sides = [side for shape in shapes for side in shape]  # an operator's schema has no nested lists
    if torch.compiler.is_compiling():
        return torch.ops.daod.ms_deform_attn(value, sides, locations, weights)
    return _Attention.apply(value, sides, locations, weights)


def _arithmetic_type(value: Tensor) -> torch.dtype:
    return torch.float64 if value.dtype == torch.float64 else torch.float32


def implementation(device: torch.device | str) -> str:
    """What `ms_deform_attn` runs on the device, for the log."""
    if reason := native.why_no_kernels(device):
        return f"grid_sample, which is slower: {reason}"
    return f"daod's {torch.device(device).type.upper()} kernel"


def grid_sample_attn(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """`ms_deform_attn` from PyTorch's own operators, for export and for devices without a kernel."""
    batch, _, heads, channels = value.shape
    # NaN and far locations move to a point well outside the map, and lose their weight.
    near = ((locations > -1) & (locations < 2)).all(-1)
    grids = torch.where(near[..., None], 2 * locations - 1, 4).transpose(1, 2).flatten(0, 1)
    weights = torch.where(near, weights, 0).transpose(1, 2).flatten(0, 1)  # [B·H, Q, L, P]
    by_head = value.to(locations.dtype).permute(0, 2, 3, 1).flatten(0, 1)  # [B·H, D, S]
    maps = by_head.split([height * width for height, width in shapes], -1)
    sums = []
    for level, (cells, (height, width)) in enumerate(zip(maps, shapes, strict=True)):
        image = cells.reshape(batch * heads, channels, height, width)
        samples = F.grid_sample(image, grids[:, :, level], align_corners=False)
        sums.append((samples * weights[:, None, :, level]).sum(-1))
    total = sum(sums[1:], sums[0]).reshape(batch, heads * channels, locations.shape[1])
    return total.transpose(1, 2).to(value.dtype)


class _Sizes(NamedTuple):
    batch: int
    cells: int
    heads: int
    channels: int
    queries: int
    levels: int
    points: int


def _checked_sizes(value: Tensor, shapes: list[int], locations: Tensor, weights: Tensor) -> _Sizes:
    """The kernels trust the sizes, so they are checked here. `shapes` alternates heights and widths."""
    sizes = _consistent_sizes(value.shape, tuple(shapes), locations.shape, weights.shape)
    if (
        sizes
        and value.device == locations.device == weights.device
        and locations.dtype == weights.dtype == _arithmetic_type(value)
    ):
        return sizes
    given = ", ".join(f"{tuple(tensor.shape)} on {tensor.device}" for tensor in (value, locations, weights))
    raise ValueError(
        "ms_deform_attn needs value [B, S, H, D], locations [B, Q, H, L, P, 2] and weights [B, Q, H, L, P] "
        f"on one device, with S the cells of the L levels; got {given} for the levels {shapes}"
    )


@lru_cache
def _consistent_sizes(
    value: torch.Size, shapes: tuple[int, ...], locations: torch.Size, weights: torch.Size
) -> _Sizes | None:
    if len(value) != 4 or len(weights) != 5 or min(shapes, default=0) <= 0:
        return None
    batch, cells, heads, channels = value
    _, queries, _, _, points = weights
    areas = [height * width for height, width in zip(shapes[::2], shapes[1::2], strict=True)]
    samples = batch, queries, heads, len(areas), points
    if cells != sum(areas) or weights != samples or locations != (*samples, 2):
        return None
    return _Sizes(batch, cells, heads, channels, queries, len(areas), points)


@lru_cache
def _on_host(shapes: tuple[int, ...]) -> Tensor:
    return torch.tensor(shapes, device="cpu")


def _value_for_cpu(value: Tensor, sizes: _Sizes) -> Tensor:
    """`value` [B, S, H, D] in the type and the memory layout that suit the CPU's kernel."""
    # A CPU's cache holds one head's map only if its cells are adjacent. Few samples don't repay the copy.
    many_samples = sizes.queries * sizes.levels * sizes.points > 2 * sizes.cells
    order = (0, 2, 1, 3) if many_samples else (0, 1, 2, 3)  # each is its own inverse
    converted = value.permute(order).to(_arithmetic_type(value), memory_format=torch.contiguous_format)
    return converted.contiguous().permute(order)


def _run(
    on_gpu: bool,
    value: Tensor,
    shapes: list[int],
    locations: Tensor,
    weights: Tensor,
    grad: Tensor | None = None,
) -> Any:
    """The output or, given the output's gradient, the gradients of the three inputs in at least fp32."""
    sizes = _checked_sizes(value, shapes, locations, weights)
    output_type = value.dtype
    value = value.contiguous() if on_gpu else _value_for_cpu(value, sizes)
    weights = weights.contiguous()
    locations = locations.contiguous()
    if locations.storage_offset() % 2:  # the GPU loads (x, y) in one aligned piece
        locations = locations.clone()
    is_empty = 0 in sizes  # no kernel runs on empty input
    allocate = torch.zeros_like if is_empty else torch.empty_like
    if grad is None:
        output = value.new_empty(sizes.batch, sizes.queries, sizes.heads * sizes.channels)
        grad_value = grad_locations = grad_weights = None
    else:  # given tensors for the gradients, the kernel runs backward and reads `output` as its gradient
        output = grad.to(value.dtype).contiguous()
        grad_value = torch.zeros_like(value, dtype=locations.dtype)
        grad_locations = allocate(locations)
        grad_weights = allocate(weights)

    if not is_empty:
        _launch(
            on_gpu,
            value,
            locations=locations,
            weights=weights,
            output=output,
            grad_value=grad_value,
            grad_locations=grad_locations,
            grad_weights=grad_weights,
            shapes=_on_host(tuple(shapes)),
            **sizes._asdict(),
        )
    if grad_value is None:
        return (output.zero_() if is_empty else output).to(output_type)
    return grad_value.contiguous(), grad_locations, grad_weights


def _launch(on_gpu: bool, value: Tensor, **arguments: Any) -> None:
    if on_gpu:
        kind = native.CUDA_TYPES.index(value.dtype)
        native.call_cuda("deform_attn", value.device, value=value, type=kind, **arguments)
    else:
        native.call_cpu(
            "deform_attn",
            value=value,
            cell_stride=value.stride(1),
            head_stride=value.stride(2),
            is_double=value.dtype == torch.float64,
            **arguments,
        )


class _Attention(torch.autograd.Function):
    """The operator below without PyTorch's dispatcher, which only the compiler needs and a decoder feels."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, shapes: list[int], locations: Tensor, weights: Tensor) -> Tensor:
        output = _run(value.is_cuda, value, shapes, locations, weights)
        _save(ctx, (value, shapes, locations, weights), output)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("ms_deform_attn has no second derivative")
        value, locations, weights = ctx.saved_tensors
        grad_value, *others = _run(value.is_cuda, value, ctx.shapes, locations, weights, grad)
        return grad_value, None, *others  # autograd rounds it to the type of `value`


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
    value, shapes, locations, weights = inputs
    ctx.shapes = shapes
    ctx.save_for_backward(value, locations, weights)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    value, locations, weights = ctx.saved_tensors
    grad_value, grad_locations, grad_weights = torch.ops.daod.ms_deform_attn_backward(
        value, ctx.shapes, locations, weights, grad
    )
    return grad_value.to(value.dtype), None, grad_locations, grad_weights


torch.library.register_autograd("daod::ms_deform_attn", _backward, setup_context=_save)
