"""The size of the images that a model learnt from, which says at what scale it expects objects."""

import logging
from collections.abc import Sequence

import numpy as np

from ..data import Dataset, Domains, open_dataset
from ..data.checks import evenly_spaced, with_image_sizes
from ..errors import DaodError
from .weight_files import Weights

logger = logging.getLogger(__name__)

IMAGE_SIZE = "image_size"  # in a model file's records: a height and a width, before resizing
_MEASURED_IMAGES = 100


def size_record(domains: Domains, start: Weights | None) -> dict[str, list[int]]:
    """For a run's records. Without labelled images, the scale stays that of the model that it starts from."""
    if not domains.labelled and start and IMAGE_SIZE in start.records:
        return {IMAGE_SIZE: start.records[IMAGE_SIZE]}
    return {IMAGE_SIZE: _median_size(domains.labelled or domains.target)}


def trained_size(weights: Weights) -> list[int] | None:
    """The weights' record of it. For a file without one, the source in its config stands in."""
    if IMAGE_SIZE in weights.records:
        return weights.records[IMAGE_SIZE]
    try:
        source = [open_dataset(str(entry)) for entry in weights.config.get("DATASETS.TRAIN", ())]
    except DaodError:
        source = []
    samples = [with_image_sizes(evenly_spaced(dataset, _MEASURED_IMAGES)) for dataset in source]
    if any(sample.sizes.any() for sample in samples):
        return _median_size(samples)
    logger.warning("%s does not say how large its training images were: give --tile-size", weights.origin)
    return None


def _median_size(datasets: Sequence[Dataset]) -> list[int]:
    """That of the image with the median area."""
    sizes = np.concatenate([dataset.sizes for dataset in datasets])
    sizes = sizes[sizes.all(1)]
    return sizes[np.argsort(sizes.prod(1), kind="stable")[(len(sizes) - 1) // 2]].tolist()
