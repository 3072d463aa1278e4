"""The images that a model was trained on, as fingerprints that travel with its file."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..data import Domains, open_dataset
from ..data.fingerprints import image_fingerprints
from ..data.overlap import LABELLED, UNLABELLED
from ..data.streams import TARGET
from ..errors import DaodError
from .weight_files import Weights

logger = logging.getLogger(__name__)


def trained_images(weights: Weights, sources: Sequence[str] = ()) -> dict[str, Tensor]:
    """The weights' record of them. For a file without one, the sets in its config and `sources` stand in."""
    if LABELLED in weights.records:
        return {key: weights.records[key] for key in (LABELLED, UNLABELLED)}
    parts = []
    for entry in dict.fromkeys([*weights.config.get("DATASETS.TRAIN", ()), *sources]):
        try:
            parts.append(image_fingerprints(open_dataset(str(entry)).files))
        except DaodError as error:
            logger.warning("Cannot check that %s has not seen the test images: %s", weights.origin, error)
    return {LABELLED: _union(parts), UNLABELLED: _union([])}


def with_domains(earlier: dict[str, Tensor], domains: Domains) -> dict[str, Tensor]:
    """The record of a model that had seen the `earlier` images and is now trained on `domains`."""
    parts = {key: [np.asarray(earlier.get(key, []), np.int64)] for key in (LABELLED, UNLABELLED)}
    for stream, fingerprints in domains.fingerprints.items():
        parts[UNLABELLED if stream == TARGET else LABELLED] += fingerprints
    return {key: _union(images) for key, images in parts.items()}


def _union(parts: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.unique(np.concatenate([np.empty(0, np.int64), *parts])))
