"""COCO's box AP."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tabulate import tabulate

from ..data import Dataset
from .limits import COCO_LIMIT, fullest_image
from .matching import IOUS, SIZES, Matching, corner_and_size
from .precision import RECALLS, ClassRanking


@dataclass(frozen=True)
class Score:
    """How well some detections fit a test set.

    Args:
        metrics: AP, AP50, AP75, APs, APm, APl and AP50-CLASS, in percent, where there is ground truth.
        classes: the classes averaged, which are those with ground truth.
        protocol: the facts that a reader needs to interpret the figures.
        curves: each class's precision at IoU 0.5, for 101 recalls from 0 to 1.
        fingerprint: of the test set's images and labels, in a run's scores.
    """

    metrics: dict[str, float]
    classes: list[str]
    protocol: dict[str, str]
    curves: dict[str, list[float]]
    fingerprint: str | None = None

    def summary(self) -> dict[str, Any]:
        """The figures and the protocol, as JSON takes them."""
        return {**self.metrics, "classes": self.classes, "protocol": self.protocol}

    def facts(self) -> dict[str, str]:
        return {"classes averaged": ", ".join(self.classes), **self.protocol}

    def table(self) -> str:
        table = tabulate([list(self.metrics.values())], list(self.metrics), "pipe", floatfmt=".2f")
        return "\n".join([table, *(f"{name}: {value}" for name, value in self.facts().items())])


def coco_results(
    detections: np.ndarray, image_ids: Sequence[int | str], category_ids: Sequence[int | str]
) -> list[dict[str, Any]]:
    """Detections [n, 7] as a COCO results list."""
    rows = zip(detections[:, :3].tolist(), corner_and_size(detections[:, 3:]).tolist(), strict=True)
    return [
        {
            "image_id": image_ids[int(image)],
            "category_id": category_ids[int(kind)],
            "bbox": box,
            "score": score,
        }
        for (image, kind, score), box in rows
    ]


def precision_by_size(matching: Matching) -> dict[str, np.ndarray]:
    """For each of `SIZES`, [classes, 10 IoUs from 0.5 to 0.95, 101 recalls]; NaN without ground truth."""
    each_once = np.ones((len(matching.dataset), 1), np.float32)
    by_size = {}
    for size in SIZES:
        objects = matching.object_counts(size)
        precision = np.full((len(objects), len(IOUS), len(RECALLS)), np.nan)
        for level, iou in enumerate(IOUS):
            outcomes = matching.outcomes(iou, size)
            for kind in np.flatnonzero(objects).tolist():
                ranking = ClassRanking(matching, outcomes, kind)
                precision[kind, level] = ranking.precision(each_once, objects[[kind]])[0]
        by_size[size] = precision
    return by_size


def average_precisions(precision: dict[str, np.ndarray]) -> dict[str, float]:
    """COCO's six figures in percent, from `precision_by_size`. Those without ground truth are absent."""
    parts = {
        "AP": precision["all"],
        "AP50": precision["all"][:, 0],
        "AP75": precision["all"][:, 5],
        "APs": precision["small"],
        "APm": precision["medium"],
        "APl": precision["large"],
    }
    return {name: 100 * float(np.nanmean(part)) for name, part in parts.items() if not np.isnan(part).all()}


def score_matching(matching: Matching, precision: dict[str, np.ndarray], protocol: dict[str, str]) -> Score:
    """The rest of `score_detections`, for a caller that has `precision_by_size`."""
    dataset = matching.dataset
    kinds = np.flatnonzero(matching.object_counts())
    curves = {dataset.classes[kind]: precision["all"][kind, 0] for kind in kinds}
    by_class = {f"AP50-{name}": 100 * float(curve.mean()) for name, curve in curves.items()}
    limit = matching.limit
    if limit == COCO_LIMIT:
        counted = f"at most {limit}, as in COCO's protocol"
    else:
        counted = f"at most {limit}, not COCO's {COCO_LIMIT}: the fullest image has {fullest_image(dataset)}"
    return Score(
        average_precisions(precision) | by_class,
        list(curves),
        {"images": str(len(dataset)), "boxes scored per image": counted, **protocol, **dataset.protocol},
        {name: curve.round(3).tolist() for name, curve in curves.items()},
    )


def score_detections(dataset: Dataset, detections: np.ndarray, protocol: dict[str, str]) -> Score:
    """Score detections against the dataset's boxes.

    Args:
        detections: [n, 7], with the columns image index, class index, score, x0, y0, x1, y1.
        protocol: facts about how they were made, to add to the result's.
    """
    matching = Matching(dataset, detections)
    return score_matching(matching, precision_by_size(matching), protocol)
