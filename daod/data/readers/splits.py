"""Reading one split of a dataset that a YOLO data file describes."""

from dataclasses import replace
from pathlib import Path

from ...errors import DaodError, some_of
from ..dataset import Dataset, Problem
from .files import PICTURE_SUFFIXES, list_files, suffix
from .folder import list_pictures, unlabelled
from .image_list import label_folder, labels_of, listed_images
from .locate import ImageFolder
from .split_paths import Splits
from .yolo import label_texts, read_yolo


def missing_split_message(splits: Splits, split: str) -> str:
    if split in splits.missing:
        return f"its {split} split, {splits.missing[split]}, is not there (looked in {splits.root})"
    return f"it names no {split} split"


def choose_split(splits: Splits, wanted: str, for_folder: bool, labels: bool) -> str:
    """A folder with a single split means that split, unless held-out images would become a source."""
    if wanted in splits.found:
        return wanted
    if for_folder and len(splits.found) == 1:
        (only,) = splits.found
        is_source = labels and wanted == "train"
        if not is_source and not (only == "train" and wanted in splits.missing):
            return only
    message = f"{splits.data_file.path}: {missing_split_message(splits, wanted)}"
    for other, paths in splits.found.items():
        message += f". To use its {other} split, write {splits.data_file.path}::{paths[0]}"
    raise DaodError(message)


def _pictures_at(path: Path, root: Path) -> tuple[list[str], list[Problem]]:
    if suffix(path.name) in PICTURE_SUFFIXES and path.is_file():
        return [str(path)], []
    if path.is_file():
        if suffix(path.name) in (".json", ".xml"):
            raise DaodError(f"{path}: a split must be a folder or a list of images; give this file itself")
        return listed_images(path, root)
    return list_pictures(path), []


def _held_out_inside(splits: Splits, split: str, folder: Path) -> set[str]:
    """The images of the other splits that a folder of the train split contains."""
    if split != "train" or folder.is_file():
        return set()
    others = [path for name, paths in splits.found.items() if name != split for path in paths]
    inner = [path for path in others if path.is_file() or folder in path.parents]
    return {
        file
        for path in inner
        if path not in splits.found[split]
        for file in _pictures_at(path, splits.root)[0]
    }


def split_files(splits: Splits, split: str, labels: bool) -> tuple[list[str], list[str], list[Problem]]:
    """A split's pictures, its label files if they are wanted, and what there is to say about them."""
    pictures: list[str] = []
    texts: list[str] = []
    problems = list(splits.notes[split])
    for path in splits.found[split]:
        own, own_problems = _pictures_at(path, splits.root)
        problems += own_problems
        held_out = _held_out_inside(splits, split, path).intersection(own)
        if 0 < len(held_out) < len(own):
            own = [file for file in own if file not in held_out]
            message = f"left out {len(held_out)} image(s) of its other splits: {some_of(sorted(held_out))}"
            problems.append(Problem(str(splits.data_file.path), message, fatal=False))
        pictures += own
        if labels and (path.is_file() or held_out):
            texts += labels_of(own)
        elif labels:
            places = dict.fromkeys([label_folder(path), path])
            texts += next(filter(None, (label_texts(list_files(at, {".txt"}), own) for at in places)), [])
    return list(dict.fromkeys(pictures)), list(dict.fromkeys(texts)), problems


def _in_other_folder(splits: Splits, split: str, folder: Path) -> tuple[ImageFolder, list[str]]:
    """The versions in `folder` of a split's images, such as foggy ones, and the split's label files."""
    pictures, texts, _ = split_files(splits, split, labels=True)
    if not texts:  # a list's images may be absent, and then show no way to their labels
        candidates = ImageFolder(splits.root, label_texts(list_files(splits.root, {".txt"}), pictures))
        texts = sorted({text for picture in pictures for text in candidates.partners(picture)})
    other = ImageFolder(folder)
    versions = {file for original in pictures or texts for file in other.partners(original)}
    return ImageFolder(folder, sorted(versions)), texts


def read_split(splits: Splits, split: str, images: Path | None, labels: bool) -> Dataset:
    """With `images`, the split's labels are for the images of the same names in that folder."""
    if images:
        folder, texts = _in_other_folder(splits, split, images)
        problems = splits.notes[split]
    else:
        pictures, texts, problems = split_files(splits, split, labels)
        folder = ImageFolder(splits.root, pictures)
    if labels and texts:
        dataset = read_yolo(splits.root, texts, folder, splits.data_file)
    else:
        dataset = unlabelled(str(splits.data_file.path), folder.pictures)
    protocol = {"split": split} if len(splits.data_file.splits) > 1 else {}
    return replace(dataset, protocol=protocol).with_problems(problems)
