"""A run's source, target and test sets, checked and on one list of classes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from ..errors import DaodError, some_of
from .catalog import located, open_dataset
from .checks import with_image_sizes
from .class_matching import names_of, on_classes, require_classes, scored_on_classes
from .dataset import Dataset, distinct_classes
from .fingerprints import image_fingerprints
from .overlap import Images, check_overlap, is_the_source
from .streams import SOURCE, TARGET

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Domains:
    """The datasets of a run.

    Args:
        classes: the model's classes, to which the source and test sets are renumbered.
        source: the labelled training sets.
        target: the unlabelled ones, which hold no boxes.
        test: the sets that are only scored.
        extra: the labelled sets of DATASETS.STREAMS, by the name of their stream.
        fingerprints: for each stream, those of each of its datasets' images, [I].
    """

    classes: list[str]
    source: list[Dataset]
    target: list[Dataset]
    test: list[Dataset]
    extra: dict[str, list[Dataset]] = field(default_factory=dict)
    fingerprints: dict[str, list[np.ndarray]] = field(default_factory=dict)

    @property
    def streams(self) -> dict[str, list[Dataset]]:
        """The training sets, by the name of their stream."""
        return {SOURCE: self.source, TARGET: self.target, **self.extra}

    @property
    def labelled(self) -> list[Dataset]:
        """The training sets whose labels are used."""
        return [*self.source, *chain.from_iterable(self.extra.values())]


def load_domains(cfg: CfgNode, known_classes: Sequence[str] = ()) -> Domains:
    """Read and check every dataset of a run.

    The classes are DATASETS.CLASSES, or else those that have boxes in the source. `known_classes` are those
    of the model that the run starts from: DATASETS.CLASSES may name them too, and they stand in for a source.
    """
    datasets = cfg.DATASETS
    if not (datasets.TRAIN or known_classes):
        raise DaodError("DATASETS.TRAIN is empty: give the labelled source")
    extra_entries = [entry for _, entry in datasets.STREAMS]
    for entry in map(str, (*datasets.TRAIN, *datasets.TARGET, *datasets.TEST, *extra_entries)):
        if entry not in DatasetCatalog:  # a typo should not wait for the other sets to be read
            located(entry)
    source = [_open_labelled(entry, "train") for entry in datasets.TRAIN]
    further = [_open_labelled(entry, "train") for entry in extra_entries]
    test = [_open_labelled(entry, "val") for entry in datasets.TEST]

    renames = dict(datasets.RENAME)
    if "DATASETS.RENAME" in cfg.GIVEN_KEYS or not known_classes:  # a model's own may be for other data
        require_classes("--rename", list(renames), names_of(source + further + test))
    source = [dataset.renamed(renames) for dataset in source]
    classes = _classes(cfg, source, known_classes)

    source = [on_classes(dataset, classes) for dataset in source]
    if source and (absent := sorted(set(classes) - set(names_of(source, with_boxes=True)))):
        logger.warning("The source has no box of %s, which the model will unlearn", some_of(absent, 30))
    extra: dict[str, list[Dataset]] = {}
    for (stream, _), dataset in zip(datasets.STREAMS, further, strict=True):
        extra.setdefault(stream, []).append(on_classes(dataset.renamed(renames), classes))
    test = [scored_on_classes(dataset.renamed(renames), classes) for dataset in test]
    target = [_open_checked(entry, labels=False, split="train") for entry in datasets.TARGET]
    return _with_overlap_checked(Domains(classes, source, target, test, extra))


def load_test_sets(cfg: CfgNode, classes: Sequence[str] | None) -> list[Dataset]:
    """DATASETS.TEST, checked and renamed, on a model's `classes` or with None on its own."""
    renames = dict(cfg.DATASETS.RENAME)
    test = [_open_labelled(entry, "val").renamed(renames) for entry in cfg.DATASETS.TEST]
    return test if classes is None else [scored_on_classes(dataset, classes) for dataset in test]


def _classes(cfg: CfgNode, source: list[Dataset], known_classes: Sequence[str]) -> list[str]:
    in_source = names_of(source, with_boxes=True)
    require_classes("--classes", cfg.DATASETS.CLASSES, distinct_classes([*in_source, *known_classes]))
    return distinct_classes(cfg.DATASETS.CLASSES) or in_source or list(known_classes)


def _with_overlap_checked(domains: Domains) -> Domains:
    """With the training images' fingerprints, by which test images among the labelled ones are refused."""
    fingerprints = {}
    labelled: list[Images] = []
    unlabelled: list[Images] = []
    for stream, datasets in domains.streams.items():
        fingerprints[stream] = [image_fingerprints(dataset.files) for dataset in datasets]
        side = unlabelled if stream == TARGET else labelled
        side += zip([dataset.name for dataset in datasets], fingerprints[stream], strict=True)
    test = []
    for dataset in domains.test:
        if is_the_source(dataset, domains.source):
            test.append(check_overlap(dataset, forbidden=[], allowed=labelled + unlabelled))
        else:
            test.append(check_overlap(dataset, forbidden=labelled, allowed=unlabelled))
    return replace(domains, test=test, fingerprints=fingerprints)


def _open_checked(entry: str, labels: bool, split: str) -> Dataset:
    dataset = with_image_sizes(open_dataset(str(entry), labels, split))
    if fatal := [problem for problem in dataset.problems if problem.fatal]:
        raise DaodError(f"{entry} has {len(fatal)} problem(s), which `daod check` lists: {some_of(fatal, 2)}")
    if not len(dataset):
        raise DaodError(f"{entry}: no images found")
    if dataset.problems:
        logger.warning("%s: %s", entry, some_of(dataset.problems, 2))
    logger.info("%s: %d images, %s", entry, len(dataset), dataset.box_counts() if labels else "unlabelled")
    return dataset


def _open_labelled(entry: str, split: str) -> Dataset:
    dataset = _open_checked(entry, labels=True, split=split)
    if not any(dataset.box_counts().values()):
        raise DaodError(f"{entry}: no boxes found; only DATASETS.TARGET may be unlabelled")
    return dataset
