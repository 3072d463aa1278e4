"""Bare folders of images."""

from pathlib import Path

from ..dataset import Dataset, DatasetBuilder
from .files import IMAGE_SUFFIXES, list_files


def read_folder(folder: Path) -> Dataset:
    builder = DatasetBuilder(folder, "images")
    for file in list_files(folder, IMAGE_SUFFIXES):
        builder.add_image(file)
    return builder.build()
