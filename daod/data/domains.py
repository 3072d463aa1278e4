"""A run's source, target and test sets, checked and on one list of classes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from detectron2.config import CfgNode

from ..errors import DaodError, some_of
from .catalog import open_dataset
from .checks import shared_images, with_image_sizes
from .dataset import Dataset, class_key

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Domains:
    classes: list[str]
    source: list[Dataset]
    target: list[Dataset]
    test: list[Dataset]


def load_domains(cfg: CfgNode) -> Domains:
    """The classes are those that have boxes in the source."""
    if not cfg.DATASETS.TRAIN:
        raise DaodError("DATASETS.TRAIN is empty: give the labelled source")
    source = [_open_labelled(cfg, entry) for entry in cfg.DATASETS.TRAIN]
    names: dict[str, str] = {}
    for dataset in source:
        for name, count in dataset.box_counts().items():
            if count:
                names.setdefault(class_key(name), name)
    classes = list(names.values())
    source = [_with_classes(dataset, classes) for dataset in source]
    target = [_open_checked(entry, labels=False) for entry in cfg.DATASETS.TARGET]
    test = [_check_overlap(dataset, source, target) for dataset in load_test_sets(cfg, classes)]
    return Domains(classes, source, target, test)


def load_test_sets(cfg: CfgNode, classes: Sequence[str]) -> list[Dataset]:
    return [_with_classes(_open_labelled(cfg, entry), classes) for entry in cfg.DATASETS.TEST]


def _open_checked(entry: str, labels: bool) -> Dataset:
    dataset = with_image_sizes(open_dataset(str(entry), labels))
    if fatal := [problem for problem in dataset.problems if problem.fatal]:
        raise DaodError(f"{entry} has {len(fatal)} problem(s): {some_of(fatal, 2)}")
    if not len(dataset):
        raise DaodError(f"{entry}: no images found")
    if dataset.problems:
        logger.warning("%s: %s", entry, some_of(dataset.problems, 2))
    logger.info("%s: %d images, %s", entry, len(dataset), dataset.box_counts() if labels else "unlabelled")
    return dataset


def _open_labelled(cfg: CfgNode, entry: str) -> Dataset:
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


def _check_overlap(test: Dataset, source: list[Dataset], target: list[Dataset]) -> Dataset:
    """Refuse test images that leaked into the source. Overlap that is plainly meant is only stated."""
    notes = []
    for training in source + target:
        if shared := shared_images(test.files, training.files):
            note = f"{len(shared)} of {len(test)} test images are also in {training.name}"
            if len(training.boxes) and len(shared) < len(test):
                raise DaodError(f"{test.name}: {note}, so the score would be too high: {some_of(shared)}")
            logger.warning("%s: %s", test.name, note)
            notes.append(note)
    return replace(test, protocol=test.protocol | {"overlap": "; ".join(notes)}) if notes else test
