"""Scoring a saved model, or a file of predictions, on labelled images."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint.trained_images import trained_images
from ..checkpoint.weight_files import own_weights
from ..config import apply_overrides, default_config
from ..data import Dataset, load_test_sets
from ..data.overlap import require_unseen
from ..errors import DaodError, some_of
from ..evaluation import Score, score_detections, score_detector
from ..evaluation.predictions import Predictions
from .model import ModelFile


def evaluate(model_or_predictions: str | Path, data: str | Path, overrides: Sequence[Any] = ()) -> Score:
    """Score a detector on a test set. Nothing is written.

    Args:
        model_or_predictions: a model file or a checkpoint; or a .json file, which is a predictions.json of
            `daod predict` or a COCO results list.
        data: a labelled dataset's path or registered name. Of a YOLO YAML, its `val` is taken.
        overrides: KEY VALUE pairs for the model's config. A predictions.json takes only DATASETS.RENAME.
    """
    path = Path(model_or_predictions).expanduser()
    if "DATASETS.TEST" in overrides[::2]:
        raise DaodError(f"DATASETS.TEST cannot be set here: the test set is {data}")
    if path.suffix.lower() == ".json":
        return _score_predictions(path, data, overrides)
    return _score_model(path, data, overrides)


def _open_test_set(cfg: CfgNode, data: str | Path, classes: Sequence[str] | None) -> Dataset:
    cfg = cfg.clone()
    cfg.DATASETS.TEST = (os.fspath(data),)
    return load_test_sets(cfg, classes)[0]


def _score_model(path: Path, data: str | Path, overrides: Sequence[Any]) -> Score:
    file = ModelFile(path)
    model = file.build(overrides)
    seen = trained_images(own_weights(str(path), file.content))
    dataset = require_unseen(_open_test_set(model.cfg, data, model.classes), seen, str(path))
    score, _ = score_detector(model.cfg, model.detector, dataset, fixed_keys=overrides[::2])
    return replace(score, threshold=model.threshold)


def _score_predictions(path: Path, data: str | Path, overrides: Sequence[Any]) -> Score:
    predictions = Predictions(path)
    usable = ["DATASETS.RENAME"] if predictions.classes else []
    if unusable := [key for key in overrides[::2] if key not in usable]:
        raise DaodError(f"{some_of(unusable)} cannot change the predictions in {path}: give the model")
    cfg = default_config()
    apply_overrides(cfg, overrides)
    dataset = _open_test_set(cfg, data, predictions.classes)
    detections, facts = predictions.fitted_to(dataset)
    return score_detections(dataset, detections, facts)
