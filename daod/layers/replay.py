"""CUDA graphs: work of a recurring shape is recorded once, then launched in one call."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import torch
from detectron2.engine.hooks import CallbackHook

from ..errors import DaodError
from ..structures import Rows
from . import native
from .device import on_device

Function = Callable[[list[Any]], Any]

_TRUSTED_PACKAGES = ("daod.", "detectron2.", "torch.", "torchvision.")
_RUNS_BEFORE_RECORDING = 3
_MAX_GRAPHS = 8
_MAX_COUNTED_SHAPES = 1000


def can_record(device: torch.device) -> bool:
    """Whether a step can be a CUDA graph. Without the kernels, NMS and matching wait for the device."""
    return device.type == "cuda" and native.has_kernels(device)


def first_uncapturable_class(parts: Iterable[object]) -> str | None:
    """The first class among these modules and hooks that may rely on running at each step.

    A replay runs no Python. So a class from elsewhere must vouch for itself, with `replayable = True`.
    """
    for kind in map(type, parts):
        trusted = kind.__module__.startswith(_TRUSTED_PACKAGES) and kind is not CallbackHook
        if not vars(kind).get("replayable", trusted):  # a subclass does not inherit the promise
            return kind.__name__
    return None


@functools.cache
def _capture_stream(device_index: int) -> torch.cuda.Stream:
    """PyTorch's own is one for all GPUs, and belongs to the first that recorded."""
    return torch.cuda.Stream(device_index)


class _Recording:
    """One call's work: a CUDA graph, or several with the calls of `outside_graph` between them.

    Recording it also does it once. Replays read the tensors of `inputs`, and write those of `outputs`.

    Args:
        pool: the memory of earlier graphs, or None for new memory.
    """

    def __init__(self, function: Function, inputs: Sequence[Rows], pool: Any) -> None:
        self.inputs = [rows.map(torch.clone) for rows in inputs]
        self.pool = pool
        self._parts: list[Callable[[], object]] = []
        token = _active_recording.set(self)
        try:
            with ExitStack() as self._capture:
                self._begin_graph()
                self.outputs = function(self.inputs)
                self._end_graph()
        finally:
            _active_recording.reset(token)

    def _begin_graph(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        stream = _capture_stream(torch.cuda.current_device())
        # The loader's thread goes on pinning memory meanwhile.
        capture = torch.cuda.graph(self._graph, self.pool, stream, capture_error_mode="thread_local")
        self._capture.enter_context(capture)

    def _end_graph(self) -> None:
        self._capture.close()
        self.pool = self._graph.pool()
        self._add(self._graph.replay)

    def _add(self, part: Callable[[], object]) -> None:
        self._parts.append(part)
        part()

    def interrupt(self, work: Callable[[], object]) -> None:
        self._end_graph()
        self._add(work)
        self._begin_graph()

    def replay(self, inputs: Sequence[Rows]) -> Any:
        for recorded_rows, rows in zip(self.inputs, inputs, strict=True):
            for recorded, given in zip(recorded_rows.tensors(), rows.tensors(), strict=True):
                recorded.copy_(given)
        for part in self._parts:
            part()
        return self.outputs


_active_recording: ContextVar[_Recording | None] = ContextVar("active_recording", default=None)


def outside_graph(work: Callable[[], object]) -> None:
    """Call `work`, which changes tensors in place. While a graph is recorded, each replay will call it too.

    It runs once whether the caller is recorded, replayed or neither, so ranks need not agree on which.
    """
    if recording := _active_recording.get():
        recording.interrupt(work)
    else:
        work()


class Replays:
    """Calls a function of padded batches, through a CUDA graph once its input's shapes have recurred.

    A replay returns the same objects as the recording did. They hold until the next call.

    Args:
        device: where the function runs.
        wanted: whether to use graphs. If not, or if the device has none, each call runs the function.
    """

    def __init__(self, device: torch.device, wanted: bool) -> None:
        self.device = device
        self.enabled = wanted and can_record(device)
        self.clear()

    def clear(self) -> None:
        """Forget all graphs and free their memory, as is needed once the function changes."""
        self.graphs: dict[Hashable, _Recording] = {}
        self._runs: Counter[Hashable] = Counter()

    def __call__(self, function: Function, inputs: Sequence[Rows], variant: Hashable = None) -> Any:
        """Run `function(inputs)`, or replay it.

        Args:
            function: must never wait for the device.
            inputs: padded batches on the device.
            variant: stands for all that decides what the function does, beside the inputs' shapes.
        """
        if not self.enabled:
            return function(list(inputs))
        with on_device(self.device):
            key = variant, *(tensor.shape for rows in inputs for tensor in rows.tensors())
            if key in self.graphs:
                return self.graphs[key].replay(inputs)
            if len(self._runs) > _MAX_COUNTED_SHAPES:
                self._runs.clear()
            self._runs[key] += 1
            if self._runs[key] != _RUNS_BEFORE_RECORDING + 1 or not self._has_room():
                return function(list(inputs))
            self.graphs[key] = self._record(function, inputs)
            return self.graphs[key].outputs

    def _has_room(self) -> bool:
        """Graphs hold their memory, so another run of the usual size must fit beside them."""
        if len(self.graphs) == _MAX_GRAPHS:
            return False
        torch.cuda.empty_cache()
        free_bytes, _ = torch.cuda.mem_get_info()
        return free_bytes > 2.5 * torch.cuda.max_memory_allocated()

    def _record(self, function: Function, inputs: Sequence[Rows]) -> _Recording:
        # Only one recording runs at a time, so all share the first one's memory.
        pool = next((recording.pool for recording in self.graphs.values()), None)
        try:
            return _Recording(function, inputs, pool)
        except RuntimeError as error:  # the same work has just run, so recording is the cause
            cause = str(error).partition("\n")[0]
            raise DaodError(f"cannot record a CUDA graph ({cause}): set MODEL.CUDA_GRAPHS False") from error
