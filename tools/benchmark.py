#!/usr/bin/env python
"""Time deformable attention beside its grid_sample form and, on a GPU if installed, deformops."""

import argparse
import importlib
import importlib.util
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from tabulate import tabulate
from torch import Tensor

from daod.layers.deform_attn import grid_sample_attn, implementation, ms_deform_attn
from daod.modeling.detr.pyramid import Pyramid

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


def contenders(shape: Shape, device: torch.device) -> dict[str, Attention]:
    found: dict[str, Attention] = {
        "grid_sample": lambda value, at, weights: grid_sample_attn(value, shape.levels, at, weights),
        "daod": lambda value, at, weights: ms_deform_attn(value, shape.levels, at, weights),
    }
    if device.type == "cuda" and importlib.util.find_spec("deformops"):
        msda, levels = (
            importlib.import_module("deformops.registry").msda,
            torch.tensor(shape.levels, device=device),
        )
        starts = levels.prod(1).cumsum(0) - levels.prod(1)
        # It takes one type for all inputs; `measure` is given them already rounded.
        found["deformops"] = lambda value, at, weights: msda(
            value, levels, starts, at, weights.flatten(3), method="linear"
        )
    return found


def median_ms(work: Callable[[], object], device: torch.device, repeats: int) -> float:
    calls = 10 if device.type == "cuda" else 1  # several per sample, as a training step queues them
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        for _ in range(calls):
            work()
        torch.get_device_module(device).synchronize()
        times.append((time.perf_counter() - started) * 1000 / calls)
    return statistics.median(times[1:])


def measure(attention: Attention, inputs: list[Tensor], repeats: int) -> tuple[Tensor, float, float]:
    """The output, and the times of the forward pass and of both passes."""
    with torch.no_grad():
        output = attention(*inputs)
        forward = median_ms(lambda: attention(*inputs), output.device, repeats)
    grad = torch.randn_like(output).contiguous()
    both = median_ms(lambda: torch.autograd.grad(attention(*inputs), inputs, grad), output.device, repeats)
    return output.float(), forward, both


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16", "float16"], help="default: bfloat16 on a GPU"
    )
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    on_gpu = args.device.type == "cuda"
    dtype = getattr(torch, args.dtype or ("bfloat16" if on_gpu else "float32"))
    hardware = torch.cuda.get_device_name(args.device) if on_gpu else f"{torch.get_num_threads()} CPU threads"
    print(
        f"{hardware}, PyTorch {torch.__version__}, {dtype}; daod runs on {implementation(args.device.type)}"
    )

    rows = []
    for name in args.shapes:
        inputs, results = make_inputs(SHAPES[name], dtype, args.device), {}
        for contender, attention in contenders(SHAPES[name], args.device).items():
            own = (
                [x.detach().to(dtype).requires_grad_() for x in inputs]
                if contender == "deformops"
                else inputs
            )
            output, forward, both = results[contender] = measure(attention, own, args.repeats)
            reference, _, reference_time = results["grid_sample"]
            error = ((output - reference).norm() / reference.norm()).item()
            rows.append([name, contender, forward, both, reference_time / both, error])
    headers = ["shape", "implementation", "forward, ms", "with backward, ms", "speed-up", "output error"]
    print(tabulate(rows, headers, "pipe", floatfmt=("", "", ".3f", ".3f", ".1f", ".0e")))


if __name__ == "__main__":
    main()
