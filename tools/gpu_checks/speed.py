"""Items 2, 5 and 6: tools/benchmark.py's cases, with the bounds for an H100."""

from collections.abc import Iterator
from dataclasses import replace

import benchmark
from benchmarks import attention, training

from . import tiny
from .job import Job
from .results import Record, at_most

_ATTENTION_MS = {"encoder": (2.2, 1.7), "decoder": (0.35, 0.26)}


def _step(job: Job, case: str, must_ms: float, goal_ms: float, goal_gib: float | None) -> Iterator[Record]:
    options = benchmark.parse(["--no-peers", "--cases", case, "--repeats", "1" if job.tiny else "5"])
    if job.tiny:
        options.overrides = tiny.SETTINGS
    ((_, _, ms, peak_gib, pseudo_labels, _),) = training.run(options)
    yield at_most("ms per step", ms, must_ms, goal_ms)
    if peak_gib is not None:
        yield at_most("peak GiB", peak_gib, goal=goal_gib)
    yield at_most("pseudo labels per image", pseudo_labels)


def mrt_step(job: Job) -> Iterator[Record]:
    return _step(job, "mrt", must_ms=210, goal_ms=140, goal_gib=16)


def soccer_step(job: Job) -> Iterator[Record]:
    return _step(job, "soccer-1", must_ms=40, goal_ms=30, goal_gib=None)


def attention_kernel(job: Job) -> Iterator[Record]:
    options = benchmark.parse(
        ["--no-peers", "--shapes", *_ATTENTION_MS, "--repeats", "1" if job.tiny else "9"]
    )
    shapes = attention.SHAPES
    if job.tiny:
        shapes = {name: replace(shape, levels=((4, 6), (2, 3)), batch=1) for name, shape in shapes.items()}
    for shape, implementation, _, both_ms, kernels_ms, _, error in attention.run(options, shapes):
        if implementation == "daod":
            yield at_most(f"{shape}, forward and backward, ms", both_ms, *_ATTENTION_MS[shape])
            if kernels_ms is not None:
                yield at_most(f"{shape}, its kernels alone, ms", kernels_ms)
            yield at_most(f"{shape}, error against grid_sample", error, must=0.01)
