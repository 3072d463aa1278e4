"""Per-class pseudo-label thresholds that follow the student's confidence on the source."""

import logging
from collections.abc import Callable
from dataclasses import replace

import torch
from detectron2.engine import HookBase
from torch import Tensor, nn

from ...layers import boxes as box_ops
from ...layers import padded_nms
from ...structures import Labels
from ..totals import RunningTotals

logger = logging.getLogger(__name__)


class Thresholds(nn.Module):
    """Each class's δ, in `values` [K].

    Args:
        start: every δ's first value.
        momentum, scale: γ and a in `end_epoch`.
        low, high: the bounds of δ.
        doubtful: a detection from this score up to its δ is a region to ignore, and not background.
    """

    values: Tensor

    def __init__(
        self,
        classes: int,
        start: float,
        momentum: float,
        scale: float,
        low: float,
        high: float,
        doubtful: float = 1.0,
    ) -> None:
        super().__init__()
        self.momentum = momentum
        self.scale = scale
        self.low = low
        self.high = high
        self.doubtful = doubtful
        self.register_buffer("values", torch.full((classes,), start))
        self.scores = RunningTotals(2, classes)  # sum and count, over this epoch

    def pseudo_labels(self, found: Labels) -> Labels:
        """The detections that pass their class's δ, and the doubtful ones as regions to ignore."""
        assert found.scores is not None
        failed = found.scores < self.values[found.classes]
        if self.doubtful == 1:
            return found.keep(~failed)
        return replace(found, valid=found.valid & ~(failed & (found.scores < self.doubtful))).ignoring(failed)

    def select(self, scores: Tensor, boxes: Tensor, nms_iou: float) -> Labels:
        """Pseudo labels from scores [B, Q, K] and boxes [B, Q, 4]. The NMS ignores classes."""
        best, classes = scores.max(-1)
        passed = best >= self.values[classes].clamp(max=self.doubtful)
        kept, valid = padded_nms(boxes, best, torch.zeros_like(classes), passed, nms_iou, best.shape[1])
        found = Labels(boxes, classes, passed, best).map(lambda tensor: box_ops.take(tensor, kept))
        return self.pseudo_labels(found.keep(valid))

    @torch.no_grad()
    def observe(self, logits: Tensor, queries: Tensor) -> None:
        """Count the `queries` [B, N] (or -1) matched to source labels, under their predicted class."""
        best, classes = box_ops.take(logits, queries.clamp(min=0)).sigmoid().max(-1)
        self.count(best, classes, queries >= 0)

    @torch.no_grad()
    def count(self, scores: Tensor, classes: Tensor, valid: Tensor) -> None:
        """Add the student's `scores` for objects of the source to their `classes`' means. All are [B, N]."""
        terms = (torch.stack([scores, torch.ones_like(scores)]) * valid).flatten(1)
        self.scores.add(terms.new_zeros(2, len(self.values)).index_add_(1, classes.flatten(), terms))

    def end_epoch(self) -> None:
        """δ ← γ·δ + (1 − γ)·a·√mean, within the bounds. A class that was never predicted keeps its δ."""
        sums, counts = self.scores.totals
        moved = self.momentum * self.values + (1 - self.momentum) * self.scale * (sums / counts).sqrt()
        self.values.copy_(torch.where(counts > 0, moved.clamp(self.low, self.high), self.values))
        self.scores.totals.zero_()


class ThresholdUpdate(HookBase):
    """Moves each class's threshold at the end of every epoch.

    Args:
        ends_epoch: whether one ends after a number of steps.
    """

    def __init__(self, thresholds: Thresholds, ends_epoch: Callable[[int], bool]) -> None:
        self.thresholds = thresholds
        self.ends_epoch = ends_epoch

    def after_step(self) -> None:
        trainer = self.trainer
        self.thresholds.scores.end_step(trainer.step_applied)
        if self.ends_epoch(trainer.iter + 1):
            self.thresholds.end_epoch()
            values = dict(zip(trainer.domains.classes, self.thresholds.values.tolist(), strict=True))
            for name, value in values.items():
                trainer.storage.put_scalar(f"threshold/{name}", value, smoothing_hint=False)
            logger.info("Thresholds: %s", "  ".join(f"{name}: {value:.3f}" for name, value in values.items()))
