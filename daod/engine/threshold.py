"""Giving a trained detector its own threshold, without the target's or the test sets' labels."""

import logging
import math
from typing import Any

from detectron2.engine import HookBase

from ..data import Dataset
from ..data.checks import spread_samples
from ..data.dataset import boxes_per_image
from ..evaluation.detections import detect, labelled_with
from ..evaluation.f1 import F1Curve, recommended_threshold
from ..evaluation.matching import Matching
from ..modeling import BatchPredictor, Detector
from .work import REPORT_IMAGES

logger = logging.getLogger(__name__)

_LEAST_OBJECTS = 100  # a sparse source gets a larger sample


class OwnThreshold(HookBase):
    """Sets the delivered detector's `usual_threshold`. It comes before the hook that saves the model."""

    def after_train(self) -> None:
        _, detector = self.trainer.delivered()
        set_threshold(self.trainer, detector)
        logger.info("The model's threshold is %.3g", detector.usual_threshold)


def set_threshold(trainer: Any, detector: Detector) -> None:
    """To the one with the best F1 on some of the run's images. Every rank must take part.

    With nothing to judge by, the threshold stays that of the model which the run started from.
    """
    predictor = BatchPredictor(trainer.cfg, detector)
    curves = [
        F1Curve(Matching(sample, detect(trainer.cfg, predictor, sample, "Setting the threshold")))
        for sample in _labelled_samples(trainer)
    ]
    detector.usual_threshold = recommended_threshold(curves) or detector.usual_threshold


def _labelled_samples(trainer: Any) -> list[Dataset]:
    """Of the source, or else of the target with the boxes that TEACHER.LABELLER keeps."""
    most = trainer.cfg.TEACHER.SCORE_IMAGES
    domains = trainer.domains
    if most and domains.source:
        # In multiples of the report's sample, whose features may be cached.
        multiple = math.ceil(_LEAST_OBJECTS / (REPORT_IMAGES * boxes_per_image(domains.source).sum()))
        return spread_samples(domains.source, min(multiple * REPORT_IMAGES, most))
    samples = []
    if most and trainer.labeller:
        for sample in spread_samples(domains.target, most):
            found = trainer.labeller.detect(sample, domains.classes)
            kept = found[found[:, 2] >= trainer.labeller.model.threshold]
            samples.append(labelled_with(sample, kept, domains.classes))
    return samples
