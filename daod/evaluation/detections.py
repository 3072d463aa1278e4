"""Running a detector over a dataset, and scoring it there."""

import hashlib
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from tqdm import tqdm

from ..config import as_overrides
from ..data import Dataset, build_test_loader
from ..data.fingerprints import image_fingerprints, label_fingerprints
from ..methods import build_detector
from ..modeling import BatchPredictor, Detector, DINOv2
from ..modeling.detr import DeformableDETR
from .coco import Score, score_detections
from .limits import detector_limits_for, fullest_image

Predict = Callable[[list[dict[str, Any]]], Any]  # such as a `BatchPredictor`


def detect(cfg: CfgNode, predictor: Predict, dataset: Dataset, task: str = "Detecting") -> np.ndarray:
    """Detections [n, 7], as `score_detections` takes them. Every rank must take part, and gets them all.

    Args:
        task: the title of the progress bar, which appears if it takes a while.
    """
    rows = [np.zeros((0, 7))]
    share = math.ceil(len(dataset) / comm.get_world_size())
    bar = tqdm(
        desc=task,
        total=share,
        unit="image",
        leave=False,
        delay=10,
        mininterval=2,
        disable=not comm.is_main_process(),
    )
    for inputs in build_test_loader(cfg, dataset):
        for example, result in zip(inputs, predictor(inputs), strict=True):
            found = result["instances"]
            image = np.full(len(found), example["index"])
            columns = (found.pred_classes, found.scores.float(), found.pred_boxes.tensor)
            rows.append(np.column_stack([image, *(column.numpy() for column in columns)]))
        bar.update(len(inputs))
    bar.close()
    detections = np.concatenate(comm.all_gather(np.concatenate(rows)))
    return detections[np.argsort(detections[:, 0], kind="stable")]


def labelled_with(images: Dataset, detections: np.ndarray, classes: Sequence[str]) -> Dataset:
    """The images with those detections [n, 7] as their only labels."""
    detections = detections[np.argsort(detections[:, 0], kind="stable")]
    boxes = detections[:, 3:]
    return replace(
        images,
        classes=list(classes),
        category_ids=list(range(1, len(classes) + 1)),
        box_images=detections[:, 0].astype(np.int64),
        box_classes=detections[:, 1].astype(np.int64),
        boxes=boxes,
        areas=(boxes[:, 2:] - boxes[:, :2]).prod(1),
        crowd=np.zeros(len(boxes), dtype=bool),
        difficult=np.zeros(len(boxes), dtype=bool),
        scores=detections[:, 2],
    )


def _fingerprint(dataset: Dataset) -> str:
    """The same for sets with the same images and labels, whatever their names, order and format."""
    pairs = zip(image_fingerprints(dataset.files).tolist(), label_fingerprints(dataset).tolist(), strict=True)
    return hashlib.sha256(repr(sorted(pairs)).encode()).hexdigest()[:16]


def _rebuilt(cfg: CfgNode, detector: Detector, settings: dict[str, int]) -> Detector:
    """A copy of the detector with other test settings. The original may go on teaching."""
    cfg = cfg.clone()
    cfg.merge_from_list(as_overrides(settings))
    copy = build_detector(cfg)
    copy.load_state_dict(detector.state_dict())
    if isinstance(getattr(detector, "backbone", None), DINOv2):
        copy.backbone = detector.backbone  # with its cache
    return copy


def detection_protocol(cfg: CfgNode, most_boxes: int) -> dict[str, str]:
    """The facts for a score's protocol that hold for any detector."""
    size = f"short side {cfg.INPUT.MIN_SIZE_TEST}, long side at most {cfg.INPUT.MAX_SIZE_TEST}"
    return {
        "test size": size if cfg.INPUT.MIN_SIZE_TEST else "each image's own",
        "boxes detected per image": f"at most {most_boxes}",
    }


def detect_for_scoring(
    cfg: CfgNode, detector: Detector, dataset: Dataset, fixed_keys: Collection[str] = ()
) -> tuple[np.ndarray, dict[str, str]]:
    """Run a detector on a test set, with its limits on boxes raised where the dataset's images need it.

    Args:
        cfg: the config that the detector was built from.
        fixed_keys: config keys that the user has set, which stay as they are.
    Returns:
        The detections [n, 7], on every rank, and facts for the score's protocol.
    """
    raised = {key: value for key, value in detector_limits_for(cfg, dataset).items() if key not in fixed_keys}
    kept = raised.get("TEST.DETECTIONS_PER_IMAGE", cfg.TEST.DETECTIONS_PER_IMAGE)
    protocol = detection_protocol(cfg, kept)
    if raised:
        detector = _rebuilt(cfg, detector, raised)
        protocol["raised for this set"] = " ".join(map(str, as_overrides(raised)))
    if isinstance(detector, DeformableDETR) and fullest_image(dataset) > cfg.MODEL.DETR.NUM_QUERIES:
        protocol["queries"] = (
            f"the detector has {cfg.MODEL.DETR.NUM_QUERIES}, too few for the {fullest_image(dataset)} "
            "objects of the fullest image; train it with a higher MODEL.DETR.NUM_QUERIES"
        )
    return detect(cfg, BatchPredictor(cfg, detector), dataset, "Scoring"), protocol


def score_detector(cfg: CfgNode, detector: Detector, dataset: Dataset) -> tuple[Score, np.ndarray]:
    """The score of `detect_for_scoring`, and its detections [n, 7]."""
    detections, protocol = detect_for_scoring(cfg, detector, dataset)
    score = score_detections(dataset, detections, protocol)
    return replace(score, fingerprint=_fingerprint(dataset)), detections
