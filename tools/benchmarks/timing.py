"""Clocks that wait for the device."""

import gc
import statistics
import time
from collections.abc import Callable

import torch


def now_ms(device: torch.device) -> float:
    """The wall clock, once the device has finished its queue."""
    torch.get_device_module(device).synchronize()
    return 1000 * time.perf_counter()


def median_ms(
    work: Callable[[], object], device: torch.device, repeats: int, calls: int = 1, warm_up: int = 1
) -> float:
    """The median time of one call of `work`.

    Args:
        work: what to time.
        device: where it runs.
        repeats: the number of samples.
        calls: each sample is the mean of this many calls, which a GPU may queue.
        warm_up: the number of samples to discard first.
    """
    times = []
    for _ in range(warm_up + repeats):
        started = now_ms(device)
        for _ in range(calls):
            work()
        times.append((now_ms(device) - started) / calls)
    return statistics.median(times[warm_up:])


def kernel_ms(work: Callable[[], object], calls: int = 5) -> float:
    """The GPU's own time, which is all that remains in a CUDA graph."""
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True
    ) as profile:
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
    microseconds = sum(event.device_time for event in profile.events() if event.device_type.name == "CUDA")
    return microseconds / calls / 1000


def peak_gib(device: torch.device) -> float | None:
    """The most memory that tensors took on a GPU since the last call."""
    gc.collect()
    if device.type != "cuda":
        return None
    peak = torch.cuda.max_memory_allocated() / 2**30
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return peak
