"""CUDA graphs on a CPU: a replay repeats the recorded operators on the recorded tensors, and runs no Python.

As on a GPU, an operator whose result the host would have to wait for cannot be recorded.
"""

import contextlib
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from daod.layers import native

_WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def _repeat(operator, arguments, options, outputs):
    for old, new in zip(tree_leaves(outputs), tree_leaves(operator(*arguments, **options)), strict=True):
        if isinstance(old, torch.Tensor) and old is not new:
            old.detach().copy_(new)


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.work = []
        self.fresh = True
        self.in_operator = False

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator is torch.ops.aten.index.Tensor:
            assert not any(index is not None and index.dtype == torch.bool for index in arguments[1])
        else:
            assert operator.namespace != "c10d", f"{operator} waits for other ranks"
            assert not _WAITING & set(operator.tags), f"{operator} waits for the device"
        self.in_operator = True
        outputs = operator(*arguments, **options or {})
        self.in_operator = False
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags or "empty" in operator.__name__):
            self.work.append(partial(_repeat, operator, arguments, options or {}, outputs))
        return outputs

    def pool(self):
        return None

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        if not self.fresh:  # here, recording has already done the work once
            for step in self.work:
                step()
        self.fresh = False


def install(monkeypatch):
    """Needs the `emulated` fixture, whose kernels read nothing back."""
    call_cuda = native.call_cuda

    @contextlib.contextmanager
    def record(graph, pool, stream, capture_error_mode):
        def call(name, device, **arguments):
            call_cuda(name, device, **arguments)
            if not graph.in_operator:
                graph.work.append(partial(call_cuda, name, device, **arguments))

        with monkeypatch.context() as patch, graph:
            patch.setattr(native, "call_cuda", call)
            yield

    monkeypatch.setattr(Graph, "replays", 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", record)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr("daod.layers.replay._capture_stream", lambda index: f"a stream of GPU {index}")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (1, 1))
    monkeypatch.setattr("daod.layers.replay.can_record", lambda device: True)
    monkeypatch.setattr("daod.structures._reading_is_free", lambda tensor: False)
