"""COCO's box AP."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from detectron2.evaluation.fast_eval_api import COCOeval_opt
from pycocotools import mask
from pycocotools.coco import COCO
from tabulate import tabulate

from ..data import Dataset
from .limits import COCO_LIMIT, fullest_image, scoring_limit


@dataclass(frozen=True)
class Score:
    """How well some detections fit a test set.

    Args:
        metrics: AP, AP50, AP75, APs, APm, APl and AP50-CLASS, in percent, where there is ground truth.
        classes: the classes averaged, which are those with ground truth.
        protocol: the facts that a reader needs to interpret the figures.
        curves: each class's precision at IoU 0.5, for 101 recalls from 0 to 1.
        fingerprint: of the test set's images and labels, if a detector was run on them.
        threshold: the least score that `daod predict` keeps, if a saved model was scored. AP does not use it.
    """

    metrics: dict[str, float]
    classes: list[str]
    protocol: dict[str, str]
    curves: dict[str, list[float]]
    fingerprint: str | None = None
    threshold: float | None = None

    def summary(self) -> dict[str, Any]:
        """What `daod eval --json` prints."""
        threshold = {} if self.threshold is None else {"threshold": self.threshold}
        return {**self.metrics, **threshold, "classes": self.classes, "protocol": self.protocol}

    def table(self) -> str:
        table = tabulate([list(self.metrics.values())], list(self.metrics), "pipe", floatfmt=".2f")
        facts = {"classes averaged": ", ".join(self.classes), **self.protocol}
        if self.threshold is not None:
            facts["the model's threshold"] = f"{self.threshold:.3g}"
        return "\n".join([table, *(f"{name}: {value}" for name, value in facts.items())])


class _Evaluator(COCOeval_opt):
    """Adds Pascal VOC's difficult boxes, which are ignored like crowds but overlap as single objects do."""

    def computeIoU(self, image: int, kind: int) -> Any:
        """[detections, true boxes], with the best detections first."""
        truth = self._gts[image, kind]
        found = sorted(self._dts[image, kind], key=lambda entry: -entry["score"])[: self.params.maxDets[-1]]
        is_region = [entry["iscrowd"] and not entry["difficult"] for entry in truth]
        return mask.iou([entry["bbox"] for entry in found], [entry["bbox"] for entry in truth], is_region)


def _xywh(boxes: np.ndarray) -> list[list[float]]:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()


def coco_results(
    detections: np.ndarray, image_ids: Sequence[int | str], category_ids: Sequence[int | str]
) -> list[dict[str, Any]]:
    """Detections [n, 7] as a COCO results list."""
    rows = zip(detections[:, :3].tolist(), _xywh(detections[:, 3:]), strict=True)
    return [
        {
            "image_id": image_ids[int(image)],
            "category_id": category_ids[int(kind)],
            "bbox": box,
            "score": score,
        }
        for (image, kind, score), box in rows
    ]


def _ground_truth(dataset: Dataset) -> list[dict[str, Any]]:
    columns = {
        "image_id": dataset.box_images.tolist(),
        "category_id": dataset.box_classes.tolist(),
        "bbox": _xywh(dataset.boxes),
        "area": dataset.areas.tolist(),
        "iscrowd": dataset.crowd.tolist(),
        "difficult": dataset.difficult.tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _index(dataset: Dataset, annotations: list[dict[str, Any]]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(dataset))],
        "categories": [{"id": kind} for kind in range(len(dataset.classes))],
        # The evaluator takes a match with id 0 for no match.
        "annotations": [entry | {"id": number} for number, entry in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco


def _precision(dataset: Dataset, detections: np.ndarray, limit: int) -> np.ndarray:
    """[10 IoUs from 0.5 to 0.95, 101 recalls, classes, 4 sizes: all to large]; -1 without ground truth."""
    found = coco_results(detections, range(len(dataset)), range(len(dataset.classes)))
    for entry in found:
        entry["area"] = entry["bbox"][2] * entry["bbox"][3]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = _Evaluator(_index(dataset, _ground_truth(dataset)), _index(dataset, found), "bbox")
        evaluator.params.maxDets = [limit]
        evaluator.evaluate()
        evaluator.accumulate()
    return evaluator.eval["precision"][..., 0]


def score_detections(dataset: Dataset, detections: np.ndarray, protocol: dict[str, str]) -> Score:
    """Score detections against the dataset's boxes.

    Args:
        detections: [n, 7], with the columns image index, class index, score, x0, y0, x1, y1.
        protocol: facts about how they were made, to add to the result's.
    """
    limit = scoring_limit(dataset)
    precision = _precision(dataset, detections, limit)
    curves = {name: precision[0, :, kind, 0] for kind, name in enumerate(dataset.classes)}
    curves = {name: curve for name, curve in curves.items() if curve[0] >= 0}
    parts = {
        "AP": precision[..., 0],
        "AP50": precision[0, ..., 0],
        "AP75": precision[5, ..., 0],
        "APs": precision[..., 1],
        "APm": precision[..., 2],
        "APl": precision[..., 3],
        **{f"AP50-{name}": curve for name, curve in curves.items()},
    }
    metrics = {name: 100 * float(part[part >= 0].mean()) for name, part in parts.items() if part.max() >= 0}
    if limit == COCO_LIMIT:
        counted = f"at most {limit}, as in COCO's protocol"
    else:
        counted = f"at most {limit}, not COCO's {COCO_LIMIT}: the fullest image has {fullest_image(dataset)}"
    return Score(
        metrics,
        list(curves),
        {"images": str(len(dataset)), "boxes scored per image": counted, **protocol, **dataset.protocol},
        {name: curve.round(3).tolist() for name, curve in curves.items()},
    )
