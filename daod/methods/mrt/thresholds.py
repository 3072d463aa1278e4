"""Per-class pseudo-label thresholds that follow the student's confidence on the source."""

import torch
from torch import Tensor, nn

from ...layers import boxes as box_ops
from ...layers import padded_nms
from ...structures import Labels
from ..totals import RunningTotals


class Thresholds(nn.Module):
    """Each class's δ, in `values` [K].

    Args:
        start: every δ's first value.
        momentum, scale: γ and a in `end_epoch`.
        low, high: the bounds of δ.
    """

    values: Tensor

    def __init__(
        self, classes: int, start: float, momentum: float, scale: float, low: float, high: float
    ) -> None:
        super().__init__()
        self.momentum = momentum
        self.scale = scale
        self.low = low
        self.high = high
        self.register_buffer("values", torch.full((classes,), start))
        self.scores = RunningTotals(2, classes)  # sum and count, over this epoch

    def select(self, scores: Tensor, boxes: Tensor, nms_iou: float) -> Labels:
        """Pseudo labels from scores [B, Q, K] and boxes [B, Q, 4]. The NMS ignores classes."""
        best, classes = scores.max(-1)
        passed = best > self.values[classes]
        kept, valid = padded_nms(boxes, best, torch.zeros_like(classes), passed, nms_iou, best.shape[1])
        return Labels(boxes, classes, passed, best).map(lambda tensor: box_ops.take(tensor, kept)).keep(valid)

    @torch.no_grad()
    def observe(self, logits: Tensor, queries: Tensor) -> None:
        """Count the `queries` [B, N] (or -1) matched to source labels, under their predicted class."""
        best, classes = box_ops.take(logits, queries.clamp(min=0)).sigmoid().max(-1)
        terms = (torch.stack([best, torch.ones_like(best)]) * (queries >= 0)).flatten(1)
        self.scores.add(terms.new_zeros(2, len(self.values)).index_add_(1, classes.flatten(), terms))

    def end_epoch(self) -> None:
        """δ ← γ·δ + (1 − γ)·a·√mean, within the bounds. A class that was never predicted keeps its δ."""
        sums, counts = self.scores.totals
        moved = self.momentum * self.values + (1 - self.momentum) * self.scale * (sums / counts).sqrt()
        self.values.copy_(torch.where(counts > 0, moved.clamp(self.low, self.high), self.values))
        self.scores.totals.zero_()
