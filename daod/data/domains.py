"""A run's source, target and test sets, checked and on one list of classes."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from ..errors import DaodError, some_of
from .catalog import located, open_dataset
from .checks import shared_images, with_image_sizes
from .dataset import Dataset, class_key, distinct_classes
from .streams import SOURCE, TARGET

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Domains:
    classes: list[str]
    source: list[Dataset]
    target: list[Dataset]
    test: list[Dataset]
    extra: dict[str, list[Dataset]] = field(default_factory=dict)  # DATASETS.STREAMS

    @property
    def streams(self) -> dict[str, list[Dataset]]:
        """The training sets, by the name of their stream."""
        return {SOURCE: self.source, TARGET: self.target, **self.extra}


def load_domains(cfg: CfgNode) -> Domains:
    """The classes are DATASETS.CLASSES, or else those that have boxes in the source."""
    if not cfg.DATASETS.TRAIN:
        raise DaodError("DATASETS.TRAIN is empty: give the labelled source")
    for entry in map(str, (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TARGET, *cfg.DATASETS.TEST)):
        if entry not in DatasetCatalog:  # a typo should not wait for the other sets to be read
            located(entry)
    source = [_open_labelled(entry) for entry in cfg.DATASETS.TRAIN]
    test = [_open_labelled(entry) for entry in cfg.DATASETS.TEST]
    _require_classes("DATASETS.RENAME", [old for old, _ in cfg.DATASETS.RENAME], _names(source + test))
    source, test = (
        [dataset.renamed(dict(cfg.DATASETS.RENAME)) for dataset in side] for side in (source, test)
    )
    _require_classes("DATASETS.CLASSES", cfg.DATASETS.CLASSES, _names(source, with_boxes=True))
    classes = distinct_classes(cfg.DATASETS.CLASSES) or _names(source, with_boxes=True)
    source, test = ([_with_classes(dataset, classes) for dataset in side] for side in (source, test))
    target = [_open_checked(entry, labels=False) for entry in cfg.DATASETS.TARGET]
    test = [_check_overlap(dataset, source, target) for dataset in test]
    return Domains(classes, source, target, test)


def load_test_sets(cfg: CfgNode, classes: Sequence[str]) -> list[Dataset]:
    renames = dict(cfg.DATASETS.RENAME)
    return [_with_classes(_open_labelled(entry).renamed(renames), classes) for entry in cfg.DATASETS.TEST]


def _names(datasets: list[Dataset], with_boxes: bool = False) -> list[str]:
    counts = (pair for dataset in datasets for pair in dataset.box_counts().items())
    return distinct_classes(name for name, count in counts if count or not with_boxes)


def _require_classes(key: str, wanted: Sequence[str], present: list[str]) -> None:
    if unknown := [name for name in wanted if class_key(name) not in map(class_key, present)]:
        raise DaodError(f"{key} names {some_of(unknown)}, but the data has only {some_of(present, 30)}")


def _open_checked(entry: str, labels: bool) -> Dataset:
    dataset = with_image_sizes(open_dataset(str(entry), labels))
    if fatal := [problem for problem in dataset.problems if problem.fatal]:
        raise DaodError(f"{entry} has {len(fatal)} problem(s), which `daod check` lists: {some_of(fatal, 2)}")
    if not len(dataset):
        raise DaodError(f"{entry}: no images found")
    if dataset.problems:
        logger.warning("%s: %s", entry, some_of(dataset.problems, 2))
    logger.info("%s: %d images, %s", entry, len(dataset), dataset.box_counts() if labels else "unlabelled")
    return dataset


def _open_labelled(entry: str) -> Dataset:
    dataset = _open_checked(entry, labels=True)
    if not any(dataset.box_counts().values()):
        raise DaodError(f"{entry}: no boxes found; only DATASETS.TARGET may be unlabelled")
    return dataset


def _with_classes(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    known = {class_key(name) for name in classes}
    others = [name for name, count in dataset.box_counts().items() if count and class_key(name) not in known]
    matched = dataset.with_classes(classes)
    if not any(matched.box_counts().values()):
        raise DaodError(f"{dataset.name} has the classes {others}, none of the model's: {list(classes)}")
    if others:
        logger.warning("%s: ignoring classes that the model lacks: %s", dataset.name, ", ".join(others))
    return matched


def _spans_splits(dataset: Dataset) -> bool:
    """Whether it is a whole export, which the user may take for its splits."""
    root = os.path.commonprefix(dataset.files).rfind("/") + 1  # "train" and "test" share a letter
    folders = {folder for file in dataset.files for folder in file[root:].casefold().split("/")[:-1]}
    return "train" in folders and bool(folders & {"val", "valid", "test"})


def _check_overlap(test: Dataset, source: list[Dataset], target: list[Dataset]) -> Dataset:
    """Refuse test images that leaked into the source. Scoring the training set itself is only stated."""
    notes = []
    for training in source + target:
        if shared := shared_images(test.files, training.files):
            note = f"{len(shared)} of {len(test)} test images are also in {training.name}"
            on_purpose = len(shared) == len(test) == len(training) and not _spans_splits(test)
            if len(training.boxes) and not on_purpose:
                raise DaodError(f"{test.name}: {note}, so the score would be too high: {some_of(shared)}")
            logger.warning("%s: %s", test.name, note)
            notes.append(note)
    return replace(test, protocol=test.protocol | {"overlap": "; ".join(notes)}) if notes else test
