"""Labelling the target for a stage that trains on those labels."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
import torch
from detectron2.engine import HookBase

from ..data import Dataset
from ..data.checks import spread_samples
from ..errors import DaodError
from ..evaluation.detections import detect, labelled_with
from ..methods.soft_labels import with_earlier_boxes
from ..modeling import BatchPredictor

logger = logging.getLogger(__name__)


class TargetLabels(HookBase):
    """Before a stage with `fixed_labels`, the teacher labels TEACHER.LABELLED_IMAGES of the target.

    That stage's target stream then comes from `datasets`. The labels are part of each checkpoint. Those of
    a TEACHER.LABELLER, which does not change, hold for all later stages too.
    """

    def __init__(self) -> None:
        self.labels: dict[str, Any] = {}  # the stage's first step, and each target set's detections [n, 7]

    def before_step(self) -> None:
        trainer = self.trainer
        stage = trainer.stage
        if not stage.fixed_labels or self.labels.get("start") == stage.start:
            return
        if trainer.labeller and self.labels:
            return
        samples = self._samples
        kept = [trainer.student.fixed_labels(torch.from_numpy(self._detect(sample))) for sample in samples]
        if trainer.labeller and not any(map(len, kept)):
            raise DaodError(
                f"{trainer.cfg.TEACHER.LABELLER} finds nothing in the target that scores enough to learn from"
            )
        if self.labels:
            kept = [with_earlier_boxes(*pair) for pair in zip(kept, self.labels["detections"], strict=True)]
        self.labels = {"start": stage.start, "detections": kept}

        classes = trainer.domains.classes
        rows = torch.cat(kept)
        counts = rows[:, 1].long().bincount(rows[:, 2], len(classes)) / sum(map(len, samples))
        rates = "  ".join(f"{name}: {rate:.2f}" for name, rate in zip(classes, counts.tolist(), strict=True))
        logger.info("The teacher has labelled the target. Boxes per image: %s", rates)

    def _detect(self, sample: Dataset) -> np.ndarray:
        trainer = self.trainer
        if trainer.labeller:
            return trainer.labeller.detect(sample, trainer.domains.classes)
        predictor = BatchPredictor(trainer.cfg, trainer.teacher, trainer.half_dtype)
        return detect(trainer.cfg, predictor, sample, "Labelling the target")

    @cached_property
    def _samples(self) -> list[Dataset]:
        """Choosing them decodes each image."""
        return spread_samples(self.trainer.domains.target, self.trainer.cfg.TEACHER.LABELLED_IMAGES)

    def datasets(self) -> list[Dataset]:
        """The labelled images of each target set."""
        classes = self.trainer.domains.classes
        pairs = zip(self._samples, self.labels["detections"], strict=True)
        return [labelled_with(sample, rows.numpy(), classes) for sample, rows in pairs]

    def state_dict(self) -> dict[str, Any]:
        return self.labels

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.labels = state
