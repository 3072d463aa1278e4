"""The current GPU."""

from contextlib import AbstractContextManager, nullcontext

import torch


def on_device(device: torch.device) -> AbstractContextManager[object]:
    """A context in which `device`, if it is a GPU, is the current one.

    CUDA graphs, pinned memory and memory statistics follow the current GPU, not that of any tensor.
    """
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()
