"""What `daod eval` scores: a saved model, an exported one, or a file of predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..checkpoint.trained_images import trained_images
from ..data import Dataset
from ..data.overlap import require_unseen
from ..evaluation.detections import detect_for_scoring
from ..evaluation.limits import fullest_image
from ..evaluation.predictions import Predictions
from .model import ModelFile
from .onnx_file import OnnxDetector, read_onnx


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
        unseen = require_unseen(dataset, trained_images(file.weights), str(path))
        super().__init__(path, unseen, file.content["classes"])
        self.renames = file.renames
        self.threshold = file.threshold
        self._overrides = overrides

    def detections(self, labels: Dataset) -> tuple[np.ndarray, dict[str, str]]:
        model = ModelFile(self.path).build(self._overrides)
        return detect_for_scoring(model.cfg, model.detector, labels, fixed_keys=self._overrides[::2])


class ScoredExport(ScoredFile):
    """An ONNX file. Its threshold is lowered to the detector's own, since AP needs the unsure boxes too."""

    def __init__(self, path: Path, dataset: Dataset) -> None:
        _, metadata = read_onnx(path)
        super().__init__(path, require_unseen(dataset, metadata.trained_images, str(path)), metadata.classes)
        self.renames = metadata.renames
        self.threshold = metadata.threshold

    def detections(self, labels: Dataset) -> tuple[np.ndarray, dict[str, str]]:
        model, metadata = read_onnx(self.path)
        detector = OnnxDetector(model, min(metadata.scoring_threshold, metadata.threshold))
        rows = []
        for image in tqdm(range(len(labels)), "Scoring", leave=False, unit="image", delay=10):
            boxes, scores, classes = detector(labels.pixels(image))
            rows.append(np.column_stack([np.full(len(boxes), image), classes, scores, boxes]))

        protocol = metadata.protocol | {"runtime": "ONNX Runtime, with the file's threshold lowered for AP"}
        if size := detector.input.size:
            protocol["fixed input"] = f"each image is fitted into {size[1]}×{size[0]}"
        if fullest_image(labels) > metadata.most_boxes:
            protocol["too few boxes"] = (
                f"the fullest image has {fullest_image(labels)} objects; "
                "export with a higher TEST.DETECTIONS_PER_IMAGE"
            )
        return np.concatenate(rows), protocol


class ScoredPredictions(ScoredFile):
    """A predictions.json, or a COCO results list, which has the test set's own classes."""

    def __init__(self, path: Path, dataset: Dataset) -> None:
        predictions = Predictions(path)
        super().__init__(path, dataset, predictions.classes or dataset.classes)
        self._fitted = predictions.fitted_to(dataset.with_classes(self.classes))

    def detections(self, labels: Dataset) -> tuple[np.ndarray, dict[str, str]]:
        return self._fitted
