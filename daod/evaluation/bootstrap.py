"""AP on test sets that are drawn from the real one's images, with replacement."""

import math

import numpy as np

from .matching import IOUS, Matching
from .precision import ClassRanking

_MOST_RESAMPLES = 1000
_FEWEST_RESAMPLES = 200
_IMAGES_DRAWN = 10**6  # between those two, a large set takes fewer
_HITS_AT_ONCE = 2**20


def resample_weights(images: int) -> np.ndarray:
    """[images, R] float32: how often each image is drawn in each resample. It is the same every time."""
    resamples = int(np.clip(_IMAGES_DRAWN // images, _FEWEST_RESAMPLES, _MOST_RESAMPLES))
    rng = np.random.default_rng(0)
    weights = np.empty((images, resamples), np.float32)
    for column in weights.T:
        column[:] = np.bincount(rng.integers(images, size=images), minlength=images)
    return weights


def resampled_ap(matching: Matching, weights: np.ndarray) -> dict[str, np.ndarray]:
    """For each class with objects, its AP [10 IoUs, R] in percent; NaN where a resample has none of them."""
    dataset = matching.dataset
    counts = matching.object_counts()
    resamples = weights.shape[1]
    parts = min(math.ceil(counts.max() * resamples / _HITS_AT_ONCE), resamples)
    chunks = [np.ascontiguousarray(chunk) for chunk in np.array_split(weights, parts, axis=1)]
    objects = {}
    for kind in np.flatnonzero(counts).tolist():
        images = dataset.box_images[matching.is_object() & (dataset.box_classes == kind)]
        objects[kind] = [chunk[images].sum(0, dtype=np.float64) for chunk in chunks]

    ap = {dataset.classes[kind]: np.empty((len(IOUS), resamples)) for kind in objects}
    for level, iou in enumerate(IOUS):
        outcomes = matching.outcomes(iou)
        for kind in objects:
            ranking = ClassRanking(matching, outcomes, kind)
            curves = np.concatenate(list(map(ranking.precision, chunks, objects[kind])))
            ap[dataset.classes[kind]][level] = 100 * curves.mean(1)
    return ap
