"""A trained model that labels the target for another: TEACHER.LABELLER."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.engine import HookBase

from ..checkpoint.weight_files import own_weights
from ..config import as_overrides, lookup
from ..data import Dataset
from ..data.cache import FeatureCache, TensorCache, content_key
from ..data.class_matching import absent
from ..data.dataset import class_key
from ..errors import DaodError, some_of
from ..evaluation import Score
from ..evaluation.detections import detect
from ..inference.model import ModelFile
from ..methods.distillation.features import dinov2_in
from ..modeling import BatchPredictor
from .testing import score_detectors

_KEYS_OF_THE_RUN = (
    "OUTPUT_DIR",
    "MODEL.DEVICE",
    "MODEL.CUDA_GRAPHS",
    "DATALOADER.NUM_WORKERS",
    "DATALOADER.CACHE_GIB",
)


class Labeller:
    """The model in TEACHER.LABELLER, on the run's device. It keeps its own input size and precision.

    Args:
        cfg: the run's.

    Attributes:
        model: its config, frozen detector, classes and threshold.
        weights: with the records of the images that it was trained on.
        digest: of its tensors, by which a resumed run knows it wherever the file is.
        scores: on the run's test sets, by their short names, once the run has ended.
    """

    def __init__(self, cfg: CfgNode) -> None:
        file = ModelFile(cfg.TEACHER.LABELLER)
        self.model = file.build(as_overrides({key: lookup(cfg, key) for key in _KEYS_OF_THE_RUN}))
        self.weights = own_weights(cfg.TEACHER.LABELLER, file.content)
        self.digest = content_key(*self.weights.tensors.values())
        self.scores: dict[str, Score] = {}

    def require_classes(self, classes: Sequence[str]) -> None:
        """The objects of a class that it cannot label would be taught as background."""
        if unknown := absent(classes, self.model.classes):
            raise DaodError(
                f"{self.weights.origin} cannot label {some_of(unknown)}: it knows only "
                f"{some_of(self.model.classes, 30)}, and a student can have no other classes"
            )

    def source_statistics(self, classes: Sequence[str]) -> dict[str, Any]:
        """Those of its own source, for the run's classes."""
        own = {class_key(name): values for name, values in self.weights.source_statistics.items()}
        return {name: own[class_key(name)] for name in classes if class_key(name) in own}

    def detect(self, dataset: Dataset, classes: Sequence[str]) -> np.ndarray:
        """Its detections [n, 7] of the run's `classes`, numbered as those are."""
        cfg = self.model.cfg
        with self.cached_features():
            found = detect(cfg, BatchPredictor(cfg, self.model.detector), dataset, "Running the teacher")
        numbers = {class_key(name): number for number, name in enumerate(classes)}
        renumbered = np.array([numbers.get(class_key(name), -1) for name in self.model.classes])
        found[:, 1] = renumbered[found[:, 1].astype(int)]
        return found[found[:, 1] >= 0]

    def score(self, test_sets: Sequence[Dataset]) -> None:
        """Set `scores`, and save them in the run's folder."""
        model = self.model
        test_sets = [dataset.with_classes(model.classes) for dataset in test_sets]
        with self.cached_features():
            scores = score_detectors(model.cfg, {"teacher": model.detector}, test_sets, "as given", "teacher")
        self.scores = scores.get("teacher", {})

    @contextmanager
    def cached_features(self) -> Iterator[None]:
        """On a CPU, the run that trained it has probably left DINOv2's features of these images."""
        backbone = dinov2_in(self.model.detector)
        if backbone is None or self.model.cfg.MODEL.DEVICE != "cpu":
            yield
            return
        backbone.cache = FeatureCache(TensorCache.from_config(self.model.cfg), backbone)
        try:
            yield
        finally:
            backbone.cache = None


class LabellerScores(HookBase):
    """Scores the labeller on the run's test sets at the end, for comparison."""

    def after_train(self) -> None:
        self.trainer.labeller.score(self.trainer.domains.test)
