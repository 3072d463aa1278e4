"""Telling a path's format from its content, and reading it."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from ...errors import DaodError, some_of
from ..dataset import Dataset, Problem
from . import cityscapes
from .bdd100k import read_bdd100k
from .coco import read_coco
from .files import (
    IMAGE_SUFFIXES,
    MAX_JSON_BYTES,
    MAX_STREAMED_BYTES,
    list_files,
    read_text,
    reading,
    stem,
    suffix,
)
from .folder import unlabelled
from .locate import ImageFolder, images_for, swapped
from .voc import read_voc
from .yolo import read_yolo

_SNIFFED_FILES, _SNIFFED_BYTES = 20, 2**16
# Text files that exports put beside YOLO's labels.
_NOT_LABELS = re.compile(
    r"readme.*|licen[cs]e|classes|labelmap|notes?|train|val(id(ation)?)?|test|trainval|default"
)


def read_path(path: Path, images: Path | None, labels: bool) -> Dataset:
    if path.is_dir():
        return _read_folder(path, images, labels)
    kind = suffix(path.name)
    if kind == ".json":
        if _ends(str(path)).lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"["):
            return read_bdd100k([str(path)], False, images, labels)
        return read_coco(path, images, labels)
    if kind in (".yaml", ".yml", ".data"):
        return _read_folder(path.parent, images, labels)
    if kind == ".txt":
        return _read_image_list(path, images, labels)
    raise DaodError(
        f"{path}: expected a folder, a COCO .json file, YOLO's data.yaml or a .txt list of images"
    )


def _ends(file: str) -> bytes:
    """A file's first and last bytes. Dropping zeros lets ASCII words show in UTF-16 too."""
    with reading(file, MAX_STREAMED_BYTES) as path, path.open("rb") as stream:
        head = stream.read(_SNIFFED_BYTES)
        stream.seek(max(stream.seek(0, os.SEEK_END) - _SNIFFED_BYTES, len(head)))
        return (head + stream.read()).replace(b"\0", b"")


def _containing(files: list[str], pattern: bytes) -> list[str]:
    return [file for file in files[:_SNIFFED_FILES] if re.search(pattern, _ends(file))]


def _by_kind(folder: Path) -> dict[str, list[str]]:
    files = defaultdict(list)
    for file in list_files(folder, {*IMAGE_SUFFIXES, ".json", ".xml", ".txt"}):
        if file.endswith(cityscapes.LABEL_SUFFIX):
            files["instances"].append(file)
        elif "_gtFine_" not in file:
            files["images" if suffix(file) in IMAGE_SUFFIXES else suffix(file)].append(file)
    return files


def _read_folder(folder: Path, images: Path | None, labels: bool) -> Dataset:
    files, name = _by_kind(folder), str(folder)
    if not labels and files["images"] and not images:
        own = list_files(folder / "JPEGImages", IMAGE_SUFFIXES)  # VOC's masks lie beside it
        return unlabelled(name, own or files["images"])
    readers = _readers(folder, files, images, labels)
    if not readers and not images:  # the folder may be the images of labels beside it
        other = swapped(folder, "images", "labels") or swapped(folder, "JPEGImages", "Annotations")
        readers = _readers(other, _by_kind(other), folder, labels) if other else {}
    if len(readers) > 1:
        raise DaodError(
            f"{folder} holds several sets of labels; give the path of one: {some_of(list(readers), 6)}"
        )
    if readers:
        return next(iter(readers.values()))()
    dataset = unlabelled(name, files["images"])
    if labels and (unread := files[".json"] + files[".xml"]):
        message = f"not COCO, Pascal VOC or YOLO labels, so not read: {some_of(unread)}"
        dataset.problems.append(Problem(name, message, fatal=not len(dataset)))
    return dataset


def _readers(
    folder: Path, files: dict[str, list[str]], images: Path | None, labels: bool
) -> dict[str, Callable[[], Dataset]]:
    """A reader for each set of labels in the folder, under a description of it."""
    name, readers = str(folder), dict[str, Callable[[], Dataset]]()

    def pictures() -> ImageFolder:
        return ImageFolder(images) if images else images_for(folder)

    def unless_unlabelled(read: Callable[[], Dataset]) -> Callable[[], Dataset]:
        return read if labels else lambda: unlabelled(name, pictures().files)

    for file in _containing(files[".json"], rb'"(file_name|bbox|annotations)"\s*:|^\s*\[[\s\S]*"box2d"'):
        readers[file] = lambda file=file: read_path(Path(file), images, labels)  # type: ignore[misc]
    if not files["instances"] and _containing(files[".json"], rb'^\s*\{[\s\S]*"frames"\s*:'):
        readers["BDD100K files"] = lambda: read_bdd100k(
            files[".json"], True, images or pictures().root, labels
        )
    if files["instances"]:
        scenes = list_files(images, IMAGE_SUFFIXES) if images else files["images"]
        readers["Cityscapes"] = unless_unlabelled(
            lambda: cityscapes.read_cityscapes(name, scenes, files["instances"])
        )
    if xml := _containing(files[".xml"], rb"<annotation[\s>]"):
        readers[f"Pascal VOC in {Path(xml[0]).parent}"] = unless_unlabelled(
            lambda: read_voc(name, files[".xml"], pictures())
        )
    stems = {stem(file) for file in files["images"]} if files[".txt"] else set()
    texts = [file for file in files[".txt"] if stem(file) in stems or not _NOT_LABELS.fullmatch(stem(file))]
    texts = [file for file in texts if "/ImageSets/" not in file]
    if any(stem(file) in stems for file in texts) or _containing(
        texts, rb"(?m)^\W*\d+([ \t]+-?\d*[.,]\d+){4}"
    ):
        readers[f"YOLO in {Path(texts[0]).parent}"] = unless_unlabelled(
            lambda: read_yolo(folder, texts, pictures())
        )
    return readers


def _read_image_list(path: Path, images: Path | None, labels: bool) -> Dataset:
    """One split of a dataset: VOC's ImageSets/Main/train.txt, or YOLO's train.txt."""
    parents = path.absolute().parents
    whole = _read_folder(parents[2] if parents[0].parent.name == "ImageSets" else path.parent, images, labels)
    folder = ImageFolder(path.parent, whole.files)
    lines = [line.strip() for line in read_text(path, MAX_JSON_BYTES).splitlines() if line.strip()]
    # A bare name gets a suffix, so that a dot inside it is not taken for one.
    found = {
        line: folder.partners(line if suffix(line) in IMAGE_SUFFIXES else f"{line}.jpg") for line in lines
    }
    if unclear := [line for line, files in found.items() if len(files) != 1]:
        raise DaodError(f"{path}: found no single labelled image for {some_of(unclear)}")
    return whole.select_images({files[0] for files in found.values()})
