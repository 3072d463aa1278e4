"""Loading items in worker processes."""

import gc
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch.utils.data import DataLoader

from ..errors import DaodError
from ..layers.device import on_device

_BUSY_CORES = 2  # of each rank: its steps, and pinning memory
_WORKER_RANGE = (2, 16)  # decoding large PNGs for a fast GPU takes a dozen cores


def worker_count(cfg: CfgNode) -> int:
    """A rank's loader workers. With DATALOADER.NUM_WORKERS -1, this machine's ranks share its cores."""
    if cfg.DATALOADER.NUM_WORKERS >= 0:
        return cfg.DATALOADER.NUM_WORKERS
    least, most = _WORKER_RANGE
    cores = len(os.sched_getaffinity(0)) // comm.get_local_size()
    return min(max(cores - _BUSY_CORES, least), most)


class Prefetched(torch.utils.data.Dataset):
    """Items that worker processes load ahead. A subclass defines `load`, and its users call `iterate`."""

    def load(self, index: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        try:
            return self.load(index)
        except DaodError as error:  # raised in a worker, it would arrive wrapped in a traceback
            return error

    def iterate(self, indices: Sequence[Any], cfg: CfgNode) -> Iterator[Any]:
        device = torch.device(cfg.MODEL.DEVICE)
        workers = min(worker_count(cfg), len(indices))
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=indices,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            collate_fn=lambda item: item,
            worker_init_fn=_start_worker,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # leaves the global one alone
        )
        with on_device(device):  # which the thread that pins memory takes over
            items = iter(loader)
        for item in items:
            if isinstance(item, DaodError):
                raise item
            yield item


def _start_worker(worker: int) -> None:
    gc.freeze()  # the parent's garbage may hold CUDA objects, and freeing one kills a forked process
    _stop_only_for_the_parent()


def _stop_only_for_the_parent() -> None:
    """Terminals and Slurm signal every process, and a worker's death would end the run before it saves."""
    signals = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)

    def wait() -> None:
        while signal.sigwaitinfo(signals).si_pid != os.getppid():
            pass
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()
