"""Deformable attention beside its grid_sample form and, on a GPU, deformops."""

import argparse
import importlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from daod.layers.deform_attn import grid_sample_attn, ms_deform_attn
from daod.modeling.detr.pyramid import Pyramid

from .timing import kernel_ms, median_ms

HEADERS = [
    "shape",
    "implementation",
    "forward, ms",
    "with backward, ms",
    "its kernels, ms",
    "speed-up",
    "output error",
]
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Shape:
    """The sizes of one call of the operator.

    Args:
        levels: each level's (height, width) in cells.
        batch: the number of images.
        heads: the number of attention heads.
        channels: of one head.
        points: sampled by a query in each head and level.
        queries: by default one for each cell, as in the encoder.
    """

    levels: tuple[tuple[int, int], ...] = ((84, 167), (42, 84), (21, 42), (11, 21))  # 666×1333 pixels
    batch: int = 8
    heads: int = 8
    channels: int = 32
    points: int = 4
    queries: int | None = None


_SMALL = Shape(((45, 80), (23, 40), (12, 20), (6, 10)), batch=2)  # 360×640 pixels
SHAPES = {
    "encoder": Shape(),
    "decoder": Shape(queries=300),
    "small-encoder": _SMALL,
    "wide-heads": replace(_SMALL, heads=4, channels=64, points=8),
    "odd-heads": replace(_SMALL, batch=3, heads=5, channels=20, points=3),
}


def make_inputs(shape: Shape, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    """Value [B, S, H, D] in `dtype`, and locations [B, Q, H, L, P, 2] and weights [B, Q, H, L, P] in fp32.

    Locations are each query's reference point plus Gaussian offsets with σ = 3 cells.
    """
    torch.manual_seed(0)
    size = shape.levels[0]
    pyramid = Pyramid.flatten(
        [torch.zeros(1, 1, *level) for level in shape.levels], torch.tensor([size]), size
    )
    references = pyramid.centres if shape.queries is None else torch.rand(shape.batch, shape.queries, 2)
    samples = (shape.batch, references.shape[1], shape.heads, len(shape.levels), shape.points)
    offsets = 3 * torch.randn(*samples, 2) * pyramid.cell_sizes[0, :, None]
    locations = references[:, :, None, None, None] + offsets
    weights = torch.randn(samples).flatten(3).softmax(-1).view(samples)
    value = torch.randn(shape.batch, pyramid.tokens.shape[1], shape.heads, shape.channels).to(dtype)
    return [tensor.to(device).requires_grad_() for tensor in (value, locations, weights)]


def contenders(shape: Shape, with_deformops: bool) -> dict[str, Attention]:
    """The implementations by name, as functions of value, locations and weights. The reference is first."""
    found: dict[str, Attention] = {
        "grid_sample": lambda value, at, weights: grid_sample_attn(value, shape.levels, at, weights),
        "daod": lambda value, at, weights: ms_deform_attn(value, shape.levels, at, weights),
    }
    if with_deformops and importlib.util.find_spec("deformops"):
        msda = importlib.import_module("deformops.registry").msda
        levels = torch.tensor(shape.levels, device="cuda")
        starts = levels.prod(1).cumsum(0) - levels.prod(1)
        # It takes one type for all inputs; `measure` is given them already rounded.
        found["deformops"] = lambda value, at, weights: msda(
            value, levels, starts, at, weights.flatten(3), method="linear"
        )
    return found


class Measurement(NamedTuple):
    """One implementation's output [B, Q, H·D] and its times."""

    output: Tensor
    forward_ms: float
    both_passes_ms: float
    kernels_ms: float | None  # of both passes, on a GPU


def measure(attention: Attention, inputs: list[Tensor], repeats: int) -> Measurement:
    """Time one implementation on inputs as `make_inputs` gives them."""
    calls = 10 if inputs[0].is_cuda else 1  # several per sample, as a training step queues them
    with torch.no_grad():
        output = attention(*inputs)
        forward = median_ms(lambda: attention(*inputs), output.device, repeats, calls)
    grad = torch.randn_like(output).contiguous()

    def both_passes() -> None:
        torch.autograd.grad(attention(*inputs), inputs, grad)

    both = median_ms(both_passes, output.device, repeats, calls)
    kernels = kernel_ms(both_passes) if output.is_cuda else None
    return Measurement(output.float(), forward, both, kernels)


def run(args: argparse.Namespace, shapes: Mapping[str, Shape] = SHAPES) -> Iterator[list[Any]]:
    """A row of `HEADERS` for each shape and implementation."""
    on_gpu = args.device.type == "cuda"
    dtype = getattr(torch, args.dtype or ("bfloat16" if on_gpu else "float32"))
    for name in args.shapes:
        inputs = make_inputs(shapes[name], dtype, args.device)
        reference = None
        for contender, attention in contenders(shapes[name], with_deformops=args.peers and on_gpu).items():
            own_inputs = inputs
            if contender == "deformops":
                own_inputs = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
            result = measure(attention, own_inputs, args.repeats)
            if reference is None:
                reference = result
            speed_up = reference.both_passes_ms / result.both_passes_ms
            error = ((result.output - reference.output).norm() / reference.output.norm()).item()
            times = [result.forward_ms, result.both_passes_ms, result.kernels_ms]
            yield [name, contender, *times, speed_up, error]
