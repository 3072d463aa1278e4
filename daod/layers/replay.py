"""CUDA graphs: work of a recurring shape is recorded once, then launched in one call."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import torch
from detectron2.engine.hooks import CallbackHook

from ..errors import DaodError
from ..structures import Rows
from . import native

_KNOWN = ("daod.", "detectron2.", "torch.", "torchvision.")
_RUNS_BEFORE_RECORDING = 3
_MAX_GRAPHS = 8
_MAX_REMEMBERED = 1000


def can_record(device: torch.device) -> bool:
    """Without the kernels, NMS and matching read their inputs back."""
    return device.type == "cuda" and native.has_kernels("cuda")


def first_uncapturable_class(parts: Iterable[object]) -> str | None:
    """The first class among these modules and hooks that may rely on running at each step.

    A replay runs no Python. So a class from elsewhere must vouch for itself, with `replayable = True`.
    """
    for kind in map(type, parts):
        if not vars(kind).get("replayable", kind.__module__.startswith(_KNOWN) and kind is not CallbackHook):
            return kind.__name__
    return None


class Replays:
    """Calls a function of padded batches, through a CUDA graph once its input's shapes have recurred.

    A replay returns the same objects as the recording did. They hold until the next call.
    """

    def __init__(self, device: torch.device, wanted: bool) -> None:
        self.enabled = wanted and can_record(device)
        self.clear()

    def clear(self) -> None:
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Any], Any]] = {}
        self._runs: Counter[Hashable] = Counter()

    def __call__(
        self, function: Callable[[list[Any]], Any], inputs: Sequence[Rows], variant: Hashable = None
    ) -> Any:
        """`variant` stands for all else that decides what the function does."""
        if not self.enabled:
            return function(list(inputs))
        key = variant, *(tensor.shape for rows in inputs for tensor in rows.tensors())
        if key not in self.graphs:
            if len(self._runs) > _MAX_REMEMBERED:
                self._runs.clear()
            self._runs[key] += 1
            if self._runs[key] != _RUNS_BEFORE_RECORDING + 1 or not self._has_room():
                return function(list(inputs))
            self._record(key, function, inputs)
        graph, slots, outputs = self.graphs[key]
        for slot, rows in zip(slots, inputs, strict=True):
            for own, given in zip(slot.tensors(), rows.tensors(), strict=True):
                own.copy_(given)
        graph.replay()
        return outputs

    def _has_room(self) -> bool:
        """Graphs hold their memory, so another run of the usual size must fit beside them."""
        if len(self.graphs) == _MAX_GRAPHS:
            return False
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0] > 2.5 * torch.cuda.max_memory_allocated()

    def _record(self, key: Hashable, function: Callable[[list[Any]], Any], inputs: Sequence[Rows]) -> None:
        graph, slots = torch.cuda.CUDAGraph(), [rows.map(torch.clone) for rows in inputs]
        pool = next((other.pool() for other, _, _ in self.graphs.values()), None)
        try:
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                outputs = function(slots)
        except RuntimeError as error:  # the same work has just run, so recording is the cause
            cause = str(error).partition("\n")[0]
            raise DaodError(f"cannot record a CUDA graph ({cause}): set MODEL.CUDA_GRAPHS False") from error
        self.graphs[key] = graph, slots, outputs
