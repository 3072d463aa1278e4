"""From an entry of DATASETS to a dataset."""

import os
from dataclasses import replace
from pathlib import Path

from detectron2.data import DatasetCatalog

from ..errors import DaodError
from .benchmarks import BENCHMARKS
from .dataset import Dataset
from .readers.data_file import DATA_FILE_SUFFIXES
from .readers.detect import read_every_split, read_path
from .readers.registered import read_registered


def open_dataset(entry: str, labels: bool = True, split: str = "train") -> Dataset:
    """Read a registered name, PATH, or PATH::IMAGE_FOLDER. Without `labels` no box is loaded.

    `split` chooses among a YOLO data file's splits: "train" for a source or target, "val" for a test set.
    """
    if entry in BENCHMARKS:
        return BENCHMARKS[entry].open(labels)
    if entry in DatasetCatalog:
        return read_registered(entry, labels)
    return replace(read_path(*located(entry), labels, split), name=entry)


def open_splits(entry: str) -> dict[str, Dataset]:
    """Each split that a YOLO data file names and that is there. Any other dataset has the one name ""."""
    if entry in DatasetCatalog:
        return {"": open_dataset(entry)}
    splits = read_every_split(*located(entry))
    return {split: replace(dataset, name=entry) for split, dataset in splits.items()}


def located(entry: str) -> tuple[Path, Path | None]:
    """The path and the image folder of an entry that is no registered name."""
    # Path.expanduser fails on a name such as ~draft.
    path, *images = (Path(os.path.expanduser(part)) for part in entry.split("::", 1))  # noqa: PTH111
    if not entry or not path.exists():
        raise DaodError(f"{entry}: neither an existing path nor a registered dataset")
    may_be_list = path.suffix.lower() in DATA_FILE_SUFFIXES  # it then names one of the splits
    if images and not (images[0].is_dir() or (may_be_list and images[0].is_file())):
        raise DaodError(f"{images[0]}: no such image folder")
    return path, images[0] if images else None


def absolute(entry: str) -> str:
    """The same entry, valid from any working folder."""
    if entry in DatasetCatalog:
        return entry
    return "::".join(str(path.absolute()) for path in located(entry) if path)
