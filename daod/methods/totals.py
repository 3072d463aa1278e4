"""Statistics that a method gathers while it trains."""

import torch
from torch import Tensor, nn

from ..distributed import sum_over_ranks


class RunningTotals(nn.Module):
    """Sums over the finished steps of all ranks.

    A step's own terms stay pending until it ends. So all its passes and ranks see the same totals, and a
    skipped step leaves no trace.
    """

    totals: Tensor
    pending: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("totals", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("pending", torch.zeros(shape, dtype=torch.float64), persistent=False)

    def add(self, terms: Tensor) -> None:
        self.pending += terms.detach()

    def end_step(self, applied: bool) -> None:
        if applied:
            self.totals += sum_over_ranks(self.pending)
        self.pending.zero_()
