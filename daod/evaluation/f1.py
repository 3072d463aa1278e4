"""Precision, recall and F1 as the threshold moves, at an IoU of 0.5 and over all classes together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .matching import Matching

_THRESHOLDS = np.arange(1, 100) / 100
_NEARLY_BEST = 0.98


@dataclass(frozen=True)
class OperatingPoint:
    """What the detections that score at least `threshold` achieve. The three rates are in percent."""

    threshold: float
    precision: float
    recall: float
    f1: float

    @staticmethod
    def of(threshold: float, hits: int, detections: int, objects: int) -> "OperatingPoint":
        """From counts. Without detections the precision is 0."""
        return OperatingPoint(
            float(threshold),
            float(100 * hits / max(detections, 1)),
            float(100 * hits / max(objects, 1)),
            float(200 * hits / max(detections + objects, 1)),
        )

    def rates(self) -> dict[str, float]:
        return {"precision": self.precision, "recall": self.recall, "F1": self.f1}


class F1Curve:
    """Every operating point of some detections. As in AP, a class without labelled objects is left out.

    Attributes:
        scores, is_hit: [n], of the detections that are not ignored, best first.
        objects: how many there are to find.
    """

    def __init__(self, matching: Matching) -> None:
        outcomes = matching.outcomes()
        objects = matching.object_counts()
        rows = np.flatnonzero((outcomes.is_hit | outcomes.is_false) & (objects[matching.classes] > 0))
        rows = rows[np.argsort(-matching.scores[rows], kind="stable")]
        self.scores = matching.scores[rows]
        self.is_hit = outcomes.is_hit[rows]
        self.objects = int(objects.sum())

    def at(self, threshold: float) -> OperatingPoint:
        kept = self.is_hit[self.scores >= threshold]
        return OperatingPoint.of(threshold, int(kept.sum()), len(kept), self.objects)

    def best(self) -> OperatingPoint:
        """The point with the best F1. Of equal ones, the one that keeps the most."""
        if not len(self.scores):
            return self.at(0.0)
        # A threshold cannot part detections of one score.
        last_of_score = np.flatnonzero(np.diff(self.scores, append=-np.inf))
        f1 = self.is_hit.cumsum()[last_of_score] / (last_of_score + 1 + self.objects)
        return self.at(self.scores[last_of_score[f1 == f1.max()][-1]])


def recommended_threshold(curves: Sequence[F1Curve]) -> float | None:
    """The middle of the thresholds whose mean F1 is nearly the best; None if nothing is ever found.

    F1 has a flat top, on which the very best place is chance.
    """
    f1 = np.array([sum(curve.at(threshold).f1 for curve in curves) for threshold in _THRESHOLDS])
    if not f1.any():
        return None
    return float(np.quantile(_THRESHOLDS[f1 >= _NEARLY_BEST * f1.max()], 0.5, method="lower"))
