"""Moving batches to the device while it is busy with the step before."""

from collections.abc import Iterator

import torch

from ..structures import Batch


class DevicePrefetcher:
    def __init__(self, batches: Iterator[list[Batch]], device: torch.device) -> None:
        self.batches, self.device = batches, device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.ready: list[Batch] | None = None

    def fetch_ahead(self) -> None:
        """Start copying the next step's batches, on a GPU."""
        if self.stream and (batches := next(self.batches, None)):
            with torch.cuda.stream(self.stream):
                self.ready = [batch.to(self.device) for batch in batches]

    def take(self) -> list[Batch]:
        batches, self.ready = self.ready, None
        if batches is None:
            return [batch.to(self.device) for batch in next(self.batches)]
        assert self.stream
        main = torch.cuda.current_stream(self.device)
        main.wait_stream(self.stream)
        for tensor in (tensor for batch in batches for tensor in batch.tensors()):
            tensor.record_stream(main)
        return batches
