"""The two things that `daod eval` scores: a saved model, and a file of predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint.trained_images import trained_images
from ..checkpoint.weight_files import own_weights
from ..data import Dataset
from ..data.overlap import require_unseen
from ..evaluation.detections import detect_for_scoring
from ..evaluation.predictions import Predictions
from .model import ModelFile


class ScoredFile:
    """What detections come from. Making one checks all that can be checked without detecting.

    Attributes:
        dataset: the test set, on its own classes.
        classes: the detector's.
        renames: each old name in the detector's training labels, with its new one.
        threshold: the detector's own, if that is known.
    """

    def __init__(self, path: Path, dataset: Dataset, classes: Sequence[str]) -> None:
        self.path = path
        self.dataset = dataset
        self.classes = list(classes)
        self.renames: dict[str, str] = {}
        self.threshold: float | None = None

    def detections(self, labels: Dataset) -> tuple[np.ndarray, dict[str, str]]:
        """The detections [n, 7] on `classes`, and facts for the protocol. `labels` are those to be scored."""
        raise NotImplementedError


class ScoredModel(ScoredFile):
    """A model file. Its weights are in memory only while it detects, since many may be compared.

    Args:
        overrides: KEY VALUE pairs for its config.
    """

    def __init__(self, path: Path, dataset: Dataset, overrides: Sequence[Any]) -> None:
        file = ModelFile(path)
        weights = own_weights(str(path), file.content)
        unseen = require_unseen(dataset, trained_images(weights), str(path))
        super().__init__(path, unseen, file.content["classes"])
        self.renames = dict(weights.config.get("DATASETS.RENAME", ()))
        self.threshold = file.threshold
        self._overrides = overrides

    def detections(self, labels: Dataset) -> tuple[np.ndarray, dict[str, str]]:
        model = ModelFile(self.path).build(self._overrides)
        return detect_for_scoring(model.cfg, model.detector, labels, fixed_keys=self._overrides[::2])


class ScoredPredictions(ScoredFile):
    """A predictions.json, or a COCO results list, which has the test set's own classes."""

    def __init__(self, path: Path, dataset: Dataset) -> None:
        predictions = Predictions(path)
        super().__init__(path, dataset, predictions.classes or dataset.classes)
        self._fitted = predictions.fitted_to(dataset.with_classes(self.classes))

    def detections(self, labels: Dataset) -> tuple[np.ndarray, dict[str, str]]:
        return self._fitted
