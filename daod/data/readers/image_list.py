"""Text files that list a split's images."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..dataset import Problem
from .files import MAX_JSON_BYTES, by_folder, list_files, read_text
from .locate import ImageFolder
from .named_images import folder_with, match_all
from .spelling import plain_stem, swapped
from .yolo import label_texts


def listed_names(path: Path) -> list[str]:
    lines = (line.strip() for line in read_text(path, MAX_JSON_BYTES).splitlines())
    return list(dict.fromkeys(line for line in lines if line and not line.startswith("#")))


def listed_images(path: Path, root: Path) -> tuple[list[str], list[Problem]]:
    """The images of a list in a dataset at `root`. Its paths start at either, or at the working folder."""
    names = listed_names(path)
    folder = folder_with(names, [path.parent, root], Path.cwd())
    files, problems = match_all(path, names, folder or ImageFolder(root))
    return [os.path.normpath(file) for file in files], problems


def label_folder(images: Path) -> Path:
    """Where YOLO keeps the labels of a folder of images."""
    depth = len(images.absolute().parts)
    return (
        swapped(images, "images", "labels", depth) or swapped(images, "JPEGImages", "labels", depth) or images
    )


def labels_of(images: Sequence[str]) -> list[str]:
    """The YOLO label files of these images, and of no others."""
    labels = []
    for folder, files in by_folder(images).items():
        stems = {plain_stem(file) for file in files}
        for place in (label_folder(Path(folder)), Path(folder)):
            texts = label_texts(list_files(place, {".txt"}, recursive=False), files)
            if own := [text for text in texts if plain_stem(text) in stems]:
                labels += own
                break
    return labels
