"""What a model file records of its source, for when the source is no longer at hand."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .dataset import Dataset, boxes_per_image

_PERCENTILES = [5, 25, 50, 75, 95]


def class_statistics(datasets: Sequence[Dataset]) -> dict[str, dict[str, Any]]:
    """For each class of datasets that share their classes, and have their image sizes.

    Returns:
        "boxes_per_image", and "sizes": five percentiles (5 to 95) of √area over the image's short side.
    """
    if not datasets:
        return {}
    classes = np.concatenate([d.box_classes[~d.crowd] for d in datasets])
    sizes = np.concatenate([_relative_sizes(d)[~d.crowd] for d in datasets])
    statistics = {}
    for index, (name, rate) in enumerate(zip(datasets[0].classes, boxes_per_image(datasets), strict=True)):
        percentiles = np.percentile(sizes[classes == index], _PERCENTILES).tolist() if rate else []
        statistics[name] = {"boxes_per_image": float(rate), "sizes": percentiles}
    return statistics


def _relative_sizes(dataset: Dataset) -> np.ndarray:
    areas = (dataset.boxes[:, 2:] - dataset.boxes[:, :2]).prod(1)
    return np.sqrt(areas) / dataset.sizes.min(1)[dataset.box_images]
