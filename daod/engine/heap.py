"""Reusing memory from one training step to the next on a CPU."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# glibc's parameters for mallopt.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_MMAP_MAX = -4
_NEVER = -1
# What glibc settles on by itself once it has seen large blocks.
_USUAL = {_TRIM_THRESHOLD: 64 << 20, _MMAP_THRESHOLD: 32 << 20, _MMAP_MAX: 65536}


@contextmanager
def keeping_freed_memory(device: torch.device) -> Iterator[None]:
    """glibc returns each large tensor's pages to Linux, and the next step would fault them all in again."""
    if device.type != "cpu":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, _NEVER)
    try:
        yield
    finally:
        for parameter, value in _USUAL.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)
