"""How many boxes an image may have, in AP and in a detector's output. Both follow the data."""

import math

import numpy as np
from detectron2.config import CfgNode

from ..config import lookup
from ..data import Dataset
from ..data.benchmarks import BENCHMARKS

COCO_LIMIT = 100
# The room that false and doubled detections need beside the true ones, in multiples of the fullest image.
_DETECTIONS_PER_OBJECT = 2
# What a detector must keep on the way to each of its detections.
_CANDIDATES_PER_DETECTION = {
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 5,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 2,
    "MODEL.RETINANET.TOPK_CANDIDATES_TEST": 5,
}


def fullest_image(dataset: Dataset) -> int:
    """The most boxes in one image."""
    return int(np.bincount(dataset.box_images, minlength=1).max())


def _room_for(objects: int) -> int:
    return COCO_LIMIT * math.ceil(_DETECTIONS_PER_OBJECT * objects / COCO_LIMIT)


def scoring_limit(dataset: Dataset) -> int:
    """How many detections of a class count in one image: COCO's 100, unless an image has more objects."""
    fullest = fullest_image(dataset)
    if fullest <= COCO_LIMIT or dataset.name in BENCHMARKS:
        return COCO_LIMIT
    return _room_for(fullest)


def detector_limits(cfg: CfgNode, fullest: int) -> dict[str, int]:
    """The config keys that must rise, and their values, for a detector to find `fullest` objects."""
    if fullest <= min(lookup(cfg, key) for key in ("TEST.DETECTIONS_PER_IMAGE", *_CANDIDATES_PER_DETECTION)):
        return {}
    detections = _room_for(fullest)
    needed = {key: factor * detections for key, factor in _CANDIDATES_PER_DETECTION.items()}
    needed["TEST.DETECTIONS_PER_IMAGE"] = detections
    return {key: value for key, value in needed.items() if value > lookup(cfg, key)}


def detector_limits_for(cfg: CfgNode, test_set: Dataset) -> dict[str, int]:
    """The same for a test set. A benchmark is run as its config says, to be comparable with the papers."""
    return {} if test_set.name in BENCHMARKS else detector_limits(cfg, fullest_image(test_set))
