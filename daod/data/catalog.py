"""From an entry of DATASETS to a dataset."""

from dataclasses import replace
from pathlib import Path

from detectron2.data import DatasetCatalog

from ..errors import DaodError
from .benchmarks import BENCHMARKS
from .dataset import Dataset
from .readers.detect import read_path
from .readers.registered import read_registered


def open_dataset(entry: str, labels: bool = True, split: str = "train") -> Dataset:
    """Read a registered name, PATH, or PATH::IMAGE_FOLDER. Without `labels` no box is loaded.

    `split` is "train" for a source or target and "val" for a test set. It chooses among a YOLO YAML's splits.
    """
    if entry in BENCHMARKS:
        return BENCHMARKS[entry].open(labels)
    if entry in DatasetCatalog:
        return read_registered(entry, labels)
    return replace(read_path(*located(entry), labels), name=entry)


def located(entry: str) -> tuple[Path, Path | None]:
    """The path and the image folder of an entry that is no registered name."""
    path, *images = (Path(part).expanduser() for part in entry.split("::", 1))
    if not entry or not path.exists():
        raise DaodError(f"{entry}: neither an existing path nor a registered dataset")
    if images and not images[0].is_dir():
        raise DaodError(f"{images[0]}: no such image folder")
    return path, images[0] if images else None


def absolute(entry: str) -> str:
    """The same entry, valid from any working folder."""
    if entry in DatasetCatalog:
        return entry
    return "::".join(str(path.absolute()) for path in located(entry) if path)
