"""Scoring saved or exported models, or files of predictions, on labelled images."""

import os
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from ..config import apply_overrides, as_overrides, default_config
from ..config.class_names import Classes, Renames, class_names, renamings, with_class_overrides
from ..data import Dataset, load_test_sets
from ..errors import DaodError, some_of
from ..evaluation.assessment import Assessment, assess
from ..evaluation.comparison import Comparison, compare
from ..evaluation.matching import Matching
from ..evaluation.pages.evaluation import page_path, write_evaluation
from .scored_classes import ScoredLabels, scored_labels
from .scored_files import ScoredExport, ScoredFile, ScoredModel, ScoredPredictions

_CLASS_KEYS = ("DATASETS.CLASSES", "DATASETS.RENAME")
_WITHOUT_CONFIG = {".json": ScoredPredictions, ".onnx": ScoredExport}


def evaluate(
    model_or_predictions: str | Path | Sequence[str | Path],
    data: str | Path,
    overrides: Sequence[Any] = (),
    *,
    output: str | Path | None = None,
    classes: Classes = None,
    rename: Renames = None,
    threshold: float | None = None,
) -> Assessment | Comparison:
    """Score a detector on a test set, or compare several with the first.

    Args:
        model_or_predictions: a model file or a checkpoint; an .onnx file of `export`; a .json file, which is
            a predictions.json of `predict` or a COCO results list; or a list of any of these.
        data: a labelled dataset's path or registered name. Of a YOLO YAML, its `val` is taken.
        overrides: KEY VALUE pairs for the config of each model file or checkpoint.
        output: a folder for evaluation.html, or the page's own name. Without it nothing is written.
        classes: score only these, by their new names.
        rename: each old name of a class with its new one.
        threshold: count the errors at this score, rather than at the one with the best F1.
    Returns:
        An `Assessment` for one file, and a `Comparison` for a list.
    """
    paths = _paths(model_or_predictions)
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise DaodError(f"the threshold must be between 0 and 1, not {threshold!r}")
    settings = _settings(with_class_overrides(overrides, classes, rename), paths, data)
    cfg = default_config()
    apply_overrides(cfg, as_overrides({key: settings.pop(key) for key in _CLASS_KEYS if key in settings}))
    chosen = class_names(cfg.DATASETS.CLASSES)
    renames = dict(renamings(cfg.DATASETS.RENAME))
    page = None if output is None else page_path(output)

    cfg.DATASETS.RENAME = ()  # each detector has its own
    cfg.DATASETS.TEST = (os.fspath(data),)
    (dataset,) = load_test_sets(cfg, None)
    files = [_opened(path, dataset, as_overrides(settings)) for path in paths]
    labels = scored_labels(files, chosen, renames)
    models = [_assessed(file, own, threshold) for file, own in zip(files, labels, strict=True)]
    result = models[0] if isinstance(model_or_predictions, str | os.PathLike) else compare(models)
    if page:
        write_evaluation(result, page)
    return result


def _is_model(path: Path) -> bool:
    return path.suffix.lower() not in _WITHOUT_CONFIG


def _opened(path: Path, dataset: Dataset, overrides: Sequence[Any]) -> ScoredFile:
    if _is_model(path):
        return ScoredModel(path, dataset, overrides)
    return _WITHOUT_CONFIG[path.suffix.lower()](path, dataset)


def _paths(given: str | Path | Sequence[str | Path]) -> list[Path]:
    several = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not several or not all(isinstance(path, str | os.PathLike) for path in several):
        raise DaodError(f"give the path of a model or of predictions, or a list of them, not {given!r}")
    paths = [Path(path).expanduser() for path in several]
    for path in paths:
        if not path.is_file():
            problem = "is a folder" if path.is_dir() else "does not exist"
            raise DaodError(f"{path} {problem}: give the files of models or predictions first, then the data")
    return paths


def _settings(overrides: Sequence[Any], paths: Sequence[Path], data: str | Path) -> dict[str, Any]:
    """The overrides by key. Those that could have no effect are refused."""
    if len(overrides) % 2:
        raise DaodError(f"overrides must be KEY VALUE pairs, got: {list(overrides)}")
    settings = dict(zip(overrides[::2], overrides[1::2], strict=True))
    if "DATASETS.TEST" in settings:
        raise DaodError(f"DATASETS.TEST cannot be set here: the test set is {data}")
    for_models = [key for key in settings if key not in _CLASS_KEYS]
    if for_models and not any(map(_is_model, paths)):
        raise DaodError(
            f"{some_of(for_models)} cannot change the predictions of {paths[0]}: give the .pth model"
        )
    return settings


def _assessed(file: ScoredFile, labels: ScoredLabels, threshold: float | None) -> Assessment:
    detections, facts = file.detections(labels.dataset)
    matching = Matching(labels.dataset, labels.renumbered(detections))
    return assess(str(file.path), matching, facts, file.threshold, threshold)
