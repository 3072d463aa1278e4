"""All that `daod eval` says about one detector."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .coco import Score, average_precisions, precision_by_size, score_matching
from .f1 import F1Curve, OperatingPoint
from .matching import SIZES, Matching
from .mistakes import ERRORS, Mistakes, Verdict
from .tables import Table, printable

_AP_COLUMNS = ("objects", "AP", "AP50", "AP75", "APs", "APm", "APl")
_CONFUSIONS_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Assessment(Score):
    """A score, with the precision and recall that a threshold gives, and the errors that remain.

    Args:
        name: the model's or the predictions' file.
        best: the operating point with the best F1.
        chosen: the one at the model's own threshold, or at the one that was asked for.
        counted: the one that the next four describe: the best, unless a threshold was asked for.
        errors: how many there are of each kind, such as "missed".
        by_class: each class's objects, COCO's figures, precision, recall, F1, and counts by verdict.
        by_size: for "small", "medium" and "large", the objects, AP, AP50 and recall.
        confusions: a "label", the class "predicted" for it, and the "count". The commonest come first.
        mistakes: the verdict on each detection and labelled box.
    """

    name: str
    best: OperatingPoint
    chosen: OperatingPoint | None
    counted: OperatingPoint
    errors: dict[str, int]
    by_class: dict[str, dict[str, float]]
    by_size: dict[str, dict[str, float]]
    confusions: list[dict[str, Any]]
    mistakes: Mistakes = field(compare=False)

    @property
    def threshold(self) -> float | None:
        """The least score that `daod predict` keeps, or the one that was asked for. AP does not use it."""
        return self.chosen.threshold if self.chosen else None

    def summary(self) -> dict[str, Any]:
        """What `daod eval --json` prints."""
        summary = super().summary() | self.best.rates() | {"best_threshold": self.best.threshold}
        if self.chosen:
            summary |= {"threshold": self.threshold, "at_threshold": self.chosen.rates()}
        summary["errors_threshold"] = self.counted.threshold
        details = ("errors", "by_class", "by_size", "confusions")
        return summary | {name: getattr(self, name) for name in details}

    def tables(self) -> list[Table]:
        objects = sum(figures["objects"] for figures in self.by_class.values())
        classes = [("all", self.metrics | {"objects": objects}), *self.by_class.items()]
        ap = [(name, {key: row[key] for key in _AP_COLUMNS if key in row}) for name, row in classes]
        points = [
            (name, {"threshold": f"{point.threshold:.3g}"} | point.rates())
            for name, point in (("best F1", self.best), ("in use", self.chosen))
            if point
        ]
        errors = [
            (name, {key: value for key, value in row.items() if key not in _AP_COLUMNS})
            for name, row in self.by_class.items()
        ]
        total = {"correct": sum(row["correct"] for _, row in errors)} | self.errors
        at_threshold = f"at a threshold of {self.counted.threshold:.3g}"
        return [
            Table.of("AP by class", "class", ap),
            Table.of(f"AP by size, and recall {at_threshold}", "size", list(self.by_size.items())),
            Table.of("Precision and recall of all classes together, at an IoU of 0.5", "", points),
            Table.of(f"Errors {at_threshold}", "class", [("all", total | self.counted.rates()), *errors]),
        ]

    def table(self) -> str:
        """What `daod eval` prints."""
        facts = self.facts()
        if commonest := self.confusions[:_CONFUSIONS_SHOWN]:
            pairs = [f"{pair['label']} as {pair['predicted']} ({pair['count']})" for pair in commonest]
            facts = {"most often confused": ", ".join(pairs)} | facts
        lines = "\n".join(f"{name}: {value}" for name, value in facts.items())
        return printable("\n\n".join([*(table.text() for table in self.tables()), lines]))

    def __repr__(self) -> str:
        return self.table()


def assess(
    name: str,
    matching: Matching,
    protocol: dict[str, str],
    own_threshold: float | None = None,
    threshold: float | None = None,
) -> Assessment:
    """Score the matched detections, and sort their errors.

    Args:
        protocol: facts about how the detections were made.
        own_threshold: the model's.
        threshold: replaces the model's, and the errors are counted at it rather than at the best F1.
    """
    precision = precision_by_size(matching)
    curve = F1Curve(matching)
    best = curve.best()
    chosen = own_threshold if threshold is None else threshold
    counted = best if threshold is None else curve.at(threshold)
    mistakes = Mistakes(matching, counted.threshold)
    totals = mistakes.by_class().sum(0).tolist()
    classes = matching.dataset.classes
    return Assessment(
        **vars(score_matching(matching, precision, protocol)),
        name=name,
        best=best,
        chosen=None if chosen is None else curve.at(chosen),
        counted=counted,
        errors={verdict.key: totals[verdict] for verdict in ERRORS},
        by_class=_by_class(mistakes, precision, counted.threshold),
        by_size=_by_size(mistakes, precision),
        confusions=[
            {"label": classes[true], "predicted": classes[predicted], "count": count}
            for true, predicted, count in mistakes.confusions()
        ],
        mistakes=mistakes,
    )


def _by_class(
    mistakes: Mistakes, precision: dict[str, np.ndarray], threshold: float
) -> dict[str, dict[str, float]]:
    matching = mistakes.matching
    objects = matching.object_counts().tolist()
    counts = mistakes.by_class().tolist()
    figures = {}
    for kind in np.flatnonzero(objects).tolist():
        detections = int(np.sum(mistakes.of_detections[matching.class_rows(kind)] != Verdict.IGNORED))
        point = OperatingPoint.of(threshold, counts[kind][Verdict.CORRECT], detections, objects[kind])
        figures[matching.dataset.classes[kind]] = {
            "objects": objects[kind],
            **average_precisions({size: part[[kind]] for size, part in precision.items()}),
            **{verdict.key: counts[kind][verdict] for verdict in (Verdict.CORRECT, *ERRORS)},
            **point.rates(),
        }
    return figures


def _by_size(mistakes: Mistakes, precision: dict[str, np.ndarray]) -> dict[str, dict[str, float]]:
    figures = {}
    for size in SIZES:
        verdicts = mistakes.of_boxes[mistakes.matching.is_object(size)]
        if size != "all" and len(verdicts):
            figures[size] = {
                "objects": len(verdicts),
                "AP": 100 * float(np.nanmean(precision[size])),
                "AP50": 100 * float(np.nanmean(precision[size][:, 0])),
                "recall": 100 * float(np.mean(verdicts == Verdict.CORRECT)),
            }
    return figures
