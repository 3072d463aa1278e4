"""COCO's box AP."""

import contextlib
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.evaluation.fast_eval_api import COCOeval_opt
from detectron2.utils import comm
from pycocotools.coco import COCO
from tabulate import tabulate

from ..data import Dataset, build_test_loader


@dataclass(frozen=True)
class Score:
    metrics: dict[str, float]  # in percent; those with no ground truth are left out
    classes: list[str]  # the classes averaged: those with ground truth
    protocol: dict[str, str]
    curves: dict[str, list[float]]  # each class's precision at IoU 0.5, for recalls from 0 to 1

    def table(self) -> str:
        rows = [list(self.metrics.values())]
        facts = {"classes averaged": ", ".join(self.classes), **self.protocol}
        table = tabulate(rows, list(self.metrics), "pipe", floatfmt=".2f")
        return "\n".join([table, *(f"{name}: {value}" for name, value in facts.items())])


def detect(cfg: CfgNode, predictor: Callable[[Any], Any], dataset: Dataset) -> np.ndarray:
    """A `BatchPredictor`'s detections, as `score_detections` takes them. Every rank must take part."""
    rows = [np.zeros((0, 7))]
    for inputs in build_test_loader(cfg, dataset):
        for example, result in zip(inputs, predictor(inputs), strict=True):
            found = result["instances"]
            image = np.full(len(found), example["index"])
            columns = (found.pred_classes, found.scores.float(), found.pred_boxes.tensor)
            rows.append(np.column_stack([image, *(column.numpy() for column in columns)]))
    detections = np.concatenate(comm.all_gather(np.concatenate(rows)))
    return detections[np.argsort(detections[:, 0], kind="stable")]


def evaluate(cfg: CfgNode, predictor: Callable[[Any], Any], dataset: Dataset, output: Path) -> Score:
    """Score a predictor and write its detections to `output`. Every rank gets the score."""
    detections = detect(cfg, predictor, dataset)
    if comm.is_main_process():
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(json.dumps(_results(detections, dataset.image_ids, dataset.category_ids)))
    size = f"short side {cfg.INPUT.MIN_SIZE_TEST}, long side at most {cfg.INPUT.MAX_SIZE_TEST}"
    return score_detections(dataset, detections, {"images": str(len(dataset)), "test size": size})


def _xywh(boxes: np.ndarray) -> list[list[float]]:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()


def _results(detections: np.ndarray, image_ids: Any, category_ids: Any) -> list[dict[str, Any]]:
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


def score_detections(dataset: Dataset, detections: np.ndarray, protocol: dict[str, str]) -> Score:
    """`detections` [n, 7] has the columns image index, class index, score, x0, y0, x1, y1."""
    columns = (dataset.box_images, dataset.box_classes, dataset.areas, dataset.crowd)
    truth = [
        {"image_id": image, "category_id": kind, "area": area, "iscrowd": crowd, "bbox": box}
        for image, kind, area, crowd, box in zip(
            *(c.tolist() for c in columns), _xywh(dataset.boxes), strict=True
        )
    ]
    found = _results(detections, range(len(dataset)), range(len(dataset.classes)))
    for entry in found:
        entry["area"] = entry["bbox"][2] * entry["bbox"][3]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = COCOeval_opt(_index(dataset, truth), _index(dataset, found), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    metrics = dict(zip(("AP", "AP50", "AP75", "APs", "APm", "APl"), evaluator.stats, strict=False))
    # Precision is [IoU threshold, recall, class, object size, detection limit], and -1 without ground truth.
    precisions = zip(dataset.classes, evaluator.eval["precision"][0, :, :, 0, -1].T, strict=True)
    curves = {name: curve for name, curve in precisions if curve[0] >= 0}
    metrics |= {f"AP50-{name}": curve.mean() for name, curve in curves.items()}
    return Score(
        {name: 100 * float(value) for name, value in metrics.items() if value >= 0},
        list(curves),
        protocol | dataset.protocol,
        {name: curve.round(3).tolist() for name, curve in curves.items()},
    )
