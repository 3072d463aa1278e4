"""Putting labels on a model's classes, by name. Where names differ, the message gives the flag to write."""

import difflib
import logging
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..errors import DaodError, some_of
from .dataset import Dataset, class_key, distinct_classes

logger = logging.getLogger(__name__)

_NAMES_SHOWN = 100
_FLAGS_SHOWN = 3


def names_of(datasets: Iterable[Dataset], with_boxes: bool = False) -> list[str]:
    """The classes of all these datasets, or only those that have boxes."""
    counts = (pair for dataset in datasets for pair in dataset.box_counts().items())
    return distinct_classes(name for name, count in counts if count or not with_boxes)


def absent(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """The names that are not among the others."""
    keys = set(map(class_key, others))
    return [name for name in names if class_key(name) not in keys]


def listed(names: Sequence[str]) -> str:
    return some_of(names, _NAMES_SHOWN) or "no class"


def require_classes(
    flag: str, wanted: Sequence[str], present: Sequence[str], owner: str = "the data"
) -> None:
    """Each name that the flag gives must be among those of its `owner`."""
    if unknown := absent(wanted, present):
        advice = "--rename OLD=NEW takes the labels' name first, and --classes takes the new names"
        raise DaodError(f"{flag} names {listed(unknown)}, but {owner} has only {listed(present)}; {advice}")


def on_classes(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    """Renumbered to a model's classes. Boxes of other classes go, with a warning, but some must stay."""
    own = names_of([dataset], with_boxes=True)
    others = absent(own, classes)
    flags = _rename_flags(others, absent(classes, own))
    if others == own:
        raise DaodError(
            f"{dataset.name} has the classes {listed(own)}, none of the model's: {listed(classes)}. "
            f"Match them with {flags}"
        )
    if others:
        logger.warning(
            "%s: ignoring classes that the model lacks: %s. The model has %s; to match them, add %s",
            dataset.name,
            listed(others),
            listed(classes),
            flags,
        )
    return dataset.with_classes(classes)


def scored_on_classes(test: Dataset, classes: Sequence[str]) -> Dataset:
    """`on_classes` for a test set, whose results must say what they leave out."""
    if others := absent(names_of([test], with_boxes=True), classes):
        test = replace(test, protocol=test.protocol | {"classes left out": ", ".join(others)})
    return on_classes(test, classes)


def _rename_flags(labels: Sequence[str], classes: Sequence[str]) -> str:
    """For names of the labels and of the model that have no partner. NAME stands for one that is unclear."""
    by_key = {class_key(name): name for name in classes}
    flags = []
    for old in labels[:_FLAGS_SHOWN]:
        similar = difflib.get_close_matches(class_key(old), by_key, n=1, cutoff=0.7)
        new = by_key[similar[0]] if similar else "NAME"
        flags.append(f"--rename {shlex.quote(f'{old}={new}')}")
    return " ".join(flags)
