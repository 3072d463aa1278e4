"""Deformable attention beside its grid_sample form and, on a GPU, deformops."""

import argparse
import importlib
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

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
    levels: tuple[tuple[int, int], ...] = ((84, 167), (42, 84), (21, 42), (11, 21))  # 666×1333 pixels
    batch: int = 8
    heads: int = 8
    channels: int = 32
    points: int = 4
    queries: int | None = None  # by default one per cell, as in the encoder


_SMALL = Shape(((45, 80), (23, 40), (12, 20), (6, 10)), batch=2)  # 360×640 pixels
SHAPES = {
    "encoder": Shape(),
    "decoder": Shape(queries=300),
    "small-encoder": _SMALL,
    "wide-heads": replace(_SMALL, heads=4, channels=64, points=8),
    "odd-heads": replace(_SMALL, batch=3, heads=5, channels=20, points=3),
}


def make_inputs(shape: Shape, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    """Locations are each query's reference point plus Gaussian offsets with σ = 3 cells."""
    torch.manual_seed(0)
    size = shape.levels[0]
    pyramid = Pyramid.flatten(
        [torch.zeros(1, 1, *level) for level in shape.levels], torch.tensor([size]), size
    )
    references = pyramid.centres if shape.queries is None else torch.rand(shape.batch, shape.queries, 2)
    samples = (shape.batch, references.shape[1], shape.heads, len(shape.levels), shape.points)
    locations = (
        references[:, :, None, None, None] + 3 * torch.randn(*samples, 2) * pyramid.cell_sizes[0, :, None]
    )
    weights = torch.randn(samples).flatten(3).softmax(-1).view(samples)
    value = torch.randn(shape.batch, pyramid.tokens.shape[1], shape.heads, shape.channels).to(dtype)
    return [tensor.to(device).requires_grad_() for tensor in (value, locations, weights)]


def contenders(shape: Shape, with_deformops: bool) -> dict[str, Attention]:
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


def measure(
    attention: Attention, inputs: list[Tensor], repeats: int
) -> tuple[Tensor, float, float, float | None]:
    """The output, and the times of the forward pass, of both passes, and of both passes' GPU kernels."""
    calls = 10 if inputs[0].is_cuda else 1  # several per sample, as a training step queues them
    with torch.no_grad():
        output = attention(*inputs)
        forward = median_ms(lambda: attention(*inputs), output.device, repeats, calls)
    grad = torch.randn_like(output).contiguous()

    def both_passes() -> None:
        torch.autograd.grad(attention(*inputs), inputs, grad)

    both = median_ms(both_passes, output.device, repeats, calls)
    return output.float(), forward, both, kernel_ms(both_passes) if output.is_cuda else None


def run(args: argparse.Namespace) -> Iterator[list[Any]]:
    dtype = getattr(torch, args.dtype or ("bfloat16" if args.device.type == "cuda" else "float32"))
    for name in args.shapes:
        inputs, results = make_inputs(SHAPES[name], dtype, args.device), {}
        for contender, attention in contenders(
            SHAPES[name], args.peers and args.device.type == "cuda"
        ).items():
            own = (
                [x.detach().to(dtype).requires_grad_() for x in inputs]
                if contender == "deformops"
                else inputs
            )
            output, forward, both, kernels = results[contender] = measure(attention, own, args.repeats)
            reference, _, reference_time, _ = results["grid_sample"]
            error = ((output - reference).norm() / reference.norm()).item()
            yield [name, contender, forward, both, kernels, reference_time / both, error]
