"""CUDA graphs: work of a recurring shape is recorded once, then launched in one call."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from detectron2.engine.hooks import CallbackHook

from ..errors import DaodError
from ..structures import Rows
from . import native

_TRUSTED_PACKAGES = ("daod.", "detectron2.", "torch.", "torchvision.")
_RUNS_BEFORE_RECORDING = 3
_MAX_GRAPHS = 8
_MAX_COUNTED_SHAPES = 1000


def can_record(device: torch.device) -> bool:
    """Whether a step can be a CUDA graph. Without the kernels, NMS and matching wait for the device."""
    return device.type == "cuda" and native.has_kernels("cuda")


def first_uncapturable_class(parts: Iterable[object]) -> str | None:
    """The first class among these modules and hooks that may rely on running at each step.

    A replay runs no Python. So a class from elsewhere must vouch for itself, with `replayable = True`.
    """
    for kind in map(type, parts):
        trusted = kind.__module__.startswith(_TRUSTED_PACKAGES) and kind is not CallbackHook
        if not vars(kind).get("replayable", trusted):  # a subclass does not inherit the promise
            return kind.__name__
    return None


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]  # the graph reads these tensors, and writes those of `outputs`
    outputs: Any


class Replays:
    """Calls a function of padded batches, through a CUDA graph once its input's shapes have recurred.

    A replay returns the same objects as the recording did. They hold until the next call.

    Args:
        device: where the function runs.
        wanted: whether to use graphs. If not, or if the device has none, each call runs the function.
    """

    def __init__(self, device: torch.device, wanted: bool) -> None:
        self.enabled = wanted and can_record(device)
        self.clear()

    def clear(self) -> None:
        """Forget all graphs and free their memory, as is needed once the function changes."""
        self.graphs: dict[Hashable, _Recording] = {}
        self._runs: Counter[Hashable] = Counter()

    def __call__(
        self, function: Callable[[list[Any]], Any], inputs: Sequence[Rows], variant: Hashable = None
    ) -> Any:
        """Run `function(inputs)`, or replay it.

        Args:
            function: must never wait for the device.
            inputs: padded batches on the device.
            variant: stands for all that decides what the function does, beside the inputs' shapes.
        """
        if not self.enabled:
            return function(list(inputs))
        key = variant, *(tensor.shape for rows in inputs for tensor in rows.tensors())
        if key not in self.graphs:
            if len(self._runs) > _MAX_COUNTED_SHAPES:
                self._runs.clear()
            self._runs[key] += 1
            if self._runs[key] != _RUNS_BEFORE_RECORDING + 1 or not self._has_room():
                return function(list(inputs))
            self._record(key, function, inputs)
        recording = self.graphs[key]
        for recorded_rows, rows in zip(recording.inputs, inputs, strict=True):
            for recorded, given in zip(recorded_rows.tensors(), rows.tensors(), strict=True):
                recorded.copy_(given)
        recording.graph.replay()
        return recording.outputs

    def _has_room(self) -> bool:
        """Graphs hold their memory, so another run of the usual size must fit beside them."""
        if len(self.graphs) == _MAX_GRAPHS:
            return False
        torch.cuda.empty_cache()
        free_bytes, _ = torch.cuda.mem_get_info()
        return free_bytes > 2.5 * torch.cuda.max_memory_allocated()

    def _record(self, key: Hashable, function: Callable[[list[Any]], Any], inputs: Sequence[Rows]) -> None:
        graph = torch.cuda.CUDAGraph()
        recorded_inputs = [rows.map(torch.clone) for rows in inputs]
        # Only one graph runs at a time, so all share the first one's memory.
        pool = next((recording.graph.pool() for recording in self.graphs.values()), None)
        try:
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                outputs = function(recorded_inputs)
        except RuntimeError as error:  # the same work has just run, so recording is the cause
            cause = str(error).partition("\n")[0]
            raise DaodError(f"cannot record a CUDA graph ({cause}): set MODEL.CUDA_GRAPHS False") from error
        self.graphs[key] = _Recording(graph, recorded_inputs, outputs)
