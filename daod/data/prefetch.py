"""Moving batches to the device while it is busy with the step before."""

from collections.abc import Iterator

import torch

from ..structures import Batch


class DevicePrefetcher:
    """Hands out each step's batches on the device.

    Args:
        batches: for each step, its batches by stream, on the CPU.
    """

    def __init__(self, batches: Iterator[dict[str, Batch]], device: torch.device) -> None:
        self.batches = batches
        self.device = device
        self.copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.ready: dict[str, Batch] | None = None

    def _moved(self, batches: dict[str, Batch]) -> dict[str, Batch]:
        return {name: batch.to(self.device) for name, batch in batches.items()}

    def fetch_ahead(self) -> None:
        """Start copying the next step's batches, on a GPU."""
        if self.copy_stream and (batches := next(self.batches, None)):
            with torch.cuda.stream(self.copy_stream):
                self.ready = self._moved(batches)

    def take(self) -> dict[str, Batch]:
        if self.ready is None:
            return self._moved(next(self.batches))
        batches = self.ready
        self.ready = None
        assert self.copy_stream
        main = torch.cuda.current_stream(self.device)
        main.wait_stream(self.copy_stream)
        for batch in batches.values():
            for tensor in batch.tensors():
                tensor.record_stream(main)
        return batches
