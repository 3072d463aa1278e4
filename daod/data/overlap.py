"""Keeping images whose labels were trained on out of the test sets. Target images may be in them."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from ..errors import DaodError, some_of
from .dataset import Dataset
from .fingerprints import image_fingerprints

logger = logging.getLogger(__name__)

# A model file's records: the fingerprints of the images that it was trained on.
LABELLED = "labelled_images"
UNLABELLED = "unlabelled_images"

# A dataset or a model in words, and the fingerprints of its images.
Images = tuple[str, np.ndarray]


def check_overlap(test: Dataset, forbidden: Sequence[Images], allowed: Sequence[Images]) -> Dataset:
    """Refuse test images that are among the `forbidden`. The protocol states those among the `allowed`."""
    fingerprints = image_fingerprints(test.files)

    def shared_with(name: str, images: np.ndarray) -> tuple[list[str], str]:
        shared = list(compress(test.files, np.isin(fingerprints, images)))
        return shared, f"{len(shared)} of {len(test)} test images are also in {name}"

    for name, images in forbidden:
        shared, note = shared_with(name, images)
        if shared:
            raise DaodError(f"{test.name}: {note}, so the score would be too high: {some_of(shared)}")
    notes = []
    for name, images in allowed:
        shared, note = shared_with(name, images)
        if shared:
            logger.warning("%s: %s", test.name, note)
            notes.append(note)
    return replace(test, protocol=test.protocol | {"overlap": "; ".join(notes)}) if notes else test


def require_unseen(
    test: Dataset, records: Mapping[str, Any], model_name: str, on_purpose: bool = False
) -> Dataset:
    """`check_overlap` with the images that a model file's `records` say it was trained on.

    `on_purpose` allows the labelled ones too.
    """
    labelled = f"the labelled training data of {model_name}", np.asarray(records.get(LABELLED, []))
    unlabelled = f"the unlabelled training data of {model_name}", np.asarray(records.get(UNLABELLED, []))
    forbidden, allowed = ([], [labelled, unlabelled]) if on_purpose else ([labelled], [unlabelled])
    already_stated = "overlap" in test.protocol
    return check_overlap(test, forbidden, [] if already_stated else allowed)


def is_the_source(test: Dataset, source: Sequence[Dataset]) -> bool:
    """Whether the user asks for the score on the training set, by giving the same files for both."""
    same_files = {file for dataset in source for file in dataset.files} == set(test.files)
    return same_files and not _spans_splits(test)


def _spans_splits(dataset: Dataset) -> bool:
    """Whether it is a whole export, which the user may take for its splits."""
    shared = os.path.commonprefix(dataset.files)  # noqa: RUF071 (commonpath would normalise the paths)
    root = shared.rfind("/") + 1  # "train" and "test" share a letter
    folders = {folder for file in dataset.files for folder in file[root:].casefold().split("/")[:-1]}
    return "train" in folders and bool(folders & {"val", "valid", "test"})
