"""Loading items in worker processes."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from torch.utils.data import DataLoader

from ..errors import DaodError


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
        workers = min(cfg.DATALOADER.NUM_WORKERS, len(indices))
        for item in DataLoader(
            self,
            batch_size=None,
            sampler=indices,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            collate_fn=lambda item: item,
            worker_init_fn=_stop_only_for_the_parent,
            pin_memory=cfg.MODEL.DEVICE.startswith("cuda"),
            generator=torch.Generator(),  # leaves the global one alone
        ):
            if isinstance(item, DaodError):
                raise item
            yield item


def _stop_only_for_the_parent(worker: int) -> None:
    """Terminals and Slurm signal every process, and a worker's death would end the run before it saves."""
    signals = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)

    def wait() -> None:
        while signal.sigwaitinfo(signals).si_pid != os.getppid():
            pass
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()
