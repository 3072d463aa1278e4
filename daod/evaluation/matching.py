"""Which detection finds which object, by COCO's rules, for a whole test set at once."""

import math
from typing import NamedTuple

import numpy as np
from pycocotools import mask

from ..data import Dataset
from .limits import scoring_limit

IOUS = np.linspace(0.5, 0.95, 10)
HIT_IOU = 0.5
LEAST_IOU = 0.1  # under this, a box has nothing to do with an object
# COCO's ranges of area, which include both ends.
SIZES = {"all": (0, math.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, math.inf)}
_IOUS_AT_ONCE = 2**22


class Pairs(NamedTuple):
    """P pairs of a detection and a labelled box in one image: the row of each, and their IoU, all [P]."""

    detections: np.ndarray
    boxes: np.ndarray
    ious: np.ndarray

    def select(self, rows: np.ndarray) -> "Pairs":
        return Pairs(*(column[rows] for column in self))


class Outcomes(NamedTuple):
    """For n detections, all [n]. One that is neither a hit nor false is ignored.

    Attributes:
        partners: the row of the labelled box that each has matched, or -1.
    """

    partners: np.ndarray
    is_hit: np.ndarray
    is_false: np.ndarray


class Matching:
    """Detections beside a test set's boxes.

    Args:
        detections: [n, 7], with the columns image index, class index, score, x0, y0, x1, y1.

    Attributes:
        limit: how many detections of a class count in one image.
        detections: those that count, by class and then best first.
        images, classes, scores: their first three columns.
        pairs: those of any classes that overlap by `LEAST_IOU`, by detection and then closest first.
    """

    def __init__(self, dataset: Dataset, detections: np.ndarray) -> None:
        self.dataset = dataset
        self.limit = scoring_limit(dataset)
        self.detections = _ranked(detections, self.limit)
        self.images = self.detections[:, 0].astype(int)
        self.classes = self.detections[:, 1].astype(int)
        self.scores = self.detections[:, 2]
        sized = corner_and_size(self.detections[:, 3:])
        self._areas = sized[:, 2] * sized[:, 3]
        self.pairs = _overlapping_pairs(dataset, self.images, sized)
        self._candidates = self.pairs.select(self.share_class(self.pairs) & (self.pairs.ious >= HIT_IOU))

    def share_class(self, pairs: Pairs) -> np.ndarray:
        """[P] bool"""
        return self.classes[pairs.detections] == self.dataset.box_classes[pairs.boxes]

    def class_rows(self, kind: int) -> slice:
        return slice(*np.searchsorted(self.classes, [kind, kind + 1]))

    def is_object(self, size: str = "all") -> np.ndarray:
        """[M] bool: the labelled boxes of that size which a detector must find."""
        return ~self.dataset.crowd & _has_size(self.dataset.areas, size)

    def object_counts(self, size: str = "all") -> np.ndarray:
        """[classes]"""
        classes = self.dataset.box_classes[self.is_object(size)]
        return np.bincount(classes, minlength=len(self.dataset.classes))

    def outcomes(self, iou: float = HIT_IOU, size: str = "all") -> Outcomes:
        """From the best down, each detection takes the closest free object, or else an ignored box."""
        is_object = self.is_object(size)
        pairs = self._candidates.select(self._candidates.ious >= iou)
        pairs = pairs.select(np.argsort(2 * pairs.detections + ~is_object[pairs.boxes], kind="stable"))
        matched = greedy_choice(pairs, reusable=self.dataset.crowd)
        partners = np.full(len(self.detections), -1)
        partners[matched.detections] = matched.boxes
        is_hit = np.zeros(len(self.detections), dtype=bool)
        is_hit[matched.detections] = is_object[matched.boxes]
        return Outcomes(partners, is_hit, (partners < 0) & _has_size(self._areas, size))


def corner_and_size(boxes: np.ndarray) -> np.ndarray:
    """Corners [n, 4] as COCO's x, y, width and height."""
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64)


def greedy_choice(pairs: Pairs, reusable: np.ndarray) -> Pairs:
    """The pairs that a loop would take in their order, if each detection and each box can be taken once.

    A pair that is the first of both its detection and its box is certain, so all those are taken together.

    Args:
        reusable: [M] bool, the boxes that any number of detections may take.
    """
    is_taken = np.zeros(len(pairs.ious), dtype=bool)
    rows = np.arange(len(pairs.ious))
    while len(rows):
        detections, boxes, _ = pairs.select(rows)
        is_certain = _is_first(detections) & (_is_first(boxes) | reusable[boxes])
        is_taken[rows[is_certain]] = True
        is_box_gone = np.isin(boxes, boxes[is_certain]) & ~reusable[boxes]
        rows = rows[~is_box_gone & ~np.isin(detections, detections[is_certain])]
    return pairs.select(is_taken)


def _is_first(indices: np.ndarray) -> np.ndarray:
    """[P] bool: where each index first occurs."""
    positions = np.arange(len(indices))
    first = np.full(indices.max() + 1, len(indices))
    np.minimum.at(first, indices, positions)
    return first[indices] == positions


def _has_size(areas: np.ndarray, size: str) -> np.ndarray:
    least, most = SIZES[size]
    return (areas >= least) & (areas <= most)


def _ranked(detections: np.ndarray, limit: int) -> np.ndarray:
    """By class, then best first, then by image. Only the best `limit` of a class in an image stay."""
    images, classes, scores = detections[:, :3].T
    ranked = detections[np.lexsort([images, -scores, classes])]
    groups = ranked[:, 1] * (images.max(initial=0) + 1) + ranked[:, 0]
    by_group = np.argsort(groups, kind="stable")
    places = np.arange(len(groups)) - np.searchsorted(groups[by_group], groups[by_group])
    return ranked[np.sort(by_group[places < limit])]


def _overlapping_pairs(dataset: Dataset, images: np.ndarray, detected: np.ndarray) -> Pairs:
    """For detections in `images` [n] with the boxes `detected` [n, 4], as corner and size."""
    labelled = corner_and_size(dataset.boxes)
    # A crowd counts the share of a detection that it covers. A difficult box overlaps as an object does.
    is_region = (dataset.crowd & ~dataset.difficult).astype(np.uint8)
    by_image = np.argsort(images, kind="stable")
    detection_starts = np.searchsorted(images[by_image], np.arange(len(dataset) + 1))
    box_starts = np.searchsorted(dataset.box_images, np.arange(len(dataset) + 1))

    parts = [Pairs(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for image in np.unique(dataset.box_images):
        boxes = slice(box_starts[image], box_starts[image + 1])
        own = by_image[detection_starts[image] : detection_starts[image + 1]]
        step = math.ceil(_IOUS_AT_ONCE / (boxes.stop - boxes.start))
        for start in range(0, len(own), step):
            rows = own[start : start + step]
            ious = mask.iou(detected[rows], labelled[boxes], is_region[boxes])
            near = np.nonzero(ious >= LEAST_IOU)
            parts.append(Pairs(rows[near[0]], boxes.start + near[1], ious[near]))
    pairs = Pairs(*map(np.concatenate, zip(*parts, strict=True)))
    # Of equally close boxes, COCO takes the last.
    return pairs.select(np.lexsort([-pairs.boxes, -pairs.ious, pairs.detections]))
