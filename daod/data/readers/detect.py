"""From a path to the dataset that it names."""

import os
from dataclasses import replace
from pathlib import Path

from ...errors import DaodError, some_of
from ..dataset import Dataset, Problem
from .contents import Contents, read_contents, read_json_labels
from .data_file import DATA_FILE_SUFFIXES, DataFile, data_files_among, read_data_file
from .files import VIDEO_SUFFIXES, by_folder, list_files, suffix
from .folder import UNLABELLED, unlabelled, with_frames
from .foreign import refuse_foreign
from .image_list import label_folder, labels_of, listed_images, listed_names
from .locate import ImageFolder
from .spelling import is_role
from .split_paths import Splits, find_splits
from .splits import choose_split, missing_split_message, read_split, split_files
from .yolo import has_yolo_rows, read_yolo

_DATA_FILES_PER_FOLDER = 50  # more are labels of some other format


def read_path(path: Path, images: Path | None, labels: bool, split: str) -> Dataset:
    """`split` chooses among the splits of a YOLO data file, be it the path or in the folder."""
    if path.is_dir():
        return _read_folder(Contents(path), images, labels, split)
    kind = suffix(path.name)
    if kind == ".json":
        return read_json_labels(path, images, labels)
    if kind in DATA_FILE_SUFFIXES:
        return _read_data_file(read_data_file(path), images, labels, split)
    if kind == ".txt":
        return _read_image_list(path, images, labels)
    if kind in VIDEO_SUFFIXES:
        return with_frames(unlabelled(str(path), []), [str(path)])
    refuse_foreign([str(path)])
    raise DaodError(
        f"{path}: expected a folder, a video, a COCO .json file, YOLO's data.yaml or a .txt list of images"
    )


def read_every_split(path: Path, images: Path | None) -> dict[str, Dataset]:
    """By name. A dataset without splits, or with a named image folder, has the one name ""."""
    if images or not (path.is_dir() or suffix(path.name) in DATA_FILE_SUFFIXES):
        return {"": read_path(path, images, True, "train")}
    if path.is_dir():
        contents = Contents(path)
        splits = _governing(contents, _described(contents), labels=True)
        if splits is None:
            return {"": _read_folder(contents, None, True, "train")}
    else:
        splits = find_splits(read_data_file(path))
        if not splits.found:
            return {"": read_path(path, None, True, "train")}
    datasets = {split: read_split(splits, split, None, True) for split in splits.found}
    first = next(iter(datasets))
    # A folder with a single split may be all that was downloaded.
    needs_train = path.is_file() or len(datasets) > 1
    absent = [
        Problem(
            str(splits.data_file.path), missing_split_message(splits, split), split == "train" and needs_train
        )
        for split in splits.missing
    ]
    return datasets | {first: datasets[first].with_problems(absent)}


def _read_data_file(data_file: DataFile, images: Path | None, labels: bool, split: str) -> Dataset:
    if not data_file.splits and not data_file.names:
        raise DaodError(f"{data_file.path}: not a YOLO data file: it has neither 'names' nor 'train'")
    if not data_file.splits:
        return read_contents(Contents(data_file.path.parent), images, labels, data_file)
    return _read_splits(find_splits(data_file), images, labels, split, for_folder=False)


def _read_splits(splits: Splits, images: Path | None, labels: bool, split: str, for_folder: bool) -> Dataset:
    if images:
        named = [name for name, paths in splits.found.items() if images.resolve() in map(Path.resolve, paths)]
        if named:
            name = split if split in named else named[0]
            paths = [path for path in splits.found[name] if path.resolve() == images.resolve()]
            return read_split(replace(splits, found=splits.found | {name: paths}), name, None, labels)
        if not images.is_dir():
            raise DaodError(f"{images}: no such image folder, and no split of {splits.data_file.path}")
        if len(splits.data_file.splits) == 1 and not splits.found:
            return read_contents(Contents(splits.root), images, labels, replace(splits.data_file, splits={}))
    return read_split(splits, choose_split(splits, split, for_folder or bool(images), labels), images, labels)


def _described(contents: Contents) -> list[Splits]:
    """The different datasets with splits that the folder's data files describe in it."""
    folder = contents.folder
    described = _splits_within(folder, contents.data_files)
    if not described and is_role(folder.absolute().name):  # images/ or labels/ of a dataset
        above = folder.absolute().parent
        beside = _splits_within(above, list_files(above, DATA_FILE_SUFFIXES, recursive=False))
        described = [splits for splits in beside if _spans_splits(splits, folder)]
    return described


def _splits_within(folder: Path, data_files: list[str]) -> list[Splits]:
    distinct: dict[str, Splits] = {}
    for group in by_folder(data_files).values():
        for data_file in data_files_among(group[:_DATA_FILES_PER_FOLDER]):
            splits = find_splits(data_file, within=folder)
            if splits.found:
                distinct.setdefault(repr((splits.found, splits.data_file.names)), splits)
    return list(distinct.values())


def _spans_splits(splits: Splits, folder: Path) -> bool:
    """Whether this folder of images, or of their labels, has a subfolder for each of several splits."""
    paths = {path for paths in splits.found.values() for path in paths}
    places = {path if folder.name.casefold() != "labels" else label_folder(path) for path in paths}
    return len(places) > 1 and all(folder.resolve() in place.resolve().parents for place in places)


def _governing(contents: Contents, described: list[Splits], labels: bool) -> Splits | None:
    """The data file that the folder stands for: the one at its top, or that of all its images."""
    folder = contents.folder.absolute()
    on_top = [
        splits for splits in described if splits.data_file.path.absolute().parent in (folder, folder.parent)
    ]
    if len(on_top) > 1:
        files = some_of([splits.data_file.path for splits in on_top], 6)
        raise DaodError(f"{contents.folder} holds data files that differ; give the path of one: {files}")
    if on_top:
        splits = on_top[0]
    elif len(described) == 1 and _holds_all(described[0].root, contents.pictures):
        splits = described[0]
    else:
        return None
    has_other_labels = labels and (contents.json or contents.xml) and not has_yolo_rows(contents.texts)
    return None if has_other_labels else splits


def _holds_all(root: Path, pictures: list[str]) -> bool:
    return all(Path(folder).resolve().is_relative_to(root.resolve()) for folder in by_folder(pictures))


def _read_folder(contents: Contents, images: Path | None, labels: bool, split: str) -> Dataset:
    described = _described(contents)
    if splits := _governing(contents, described, labels):
        return _read_splits(splits, images, labels, split, for_folder=True)
    dataset = read_contents(contents, images, labels)
    for splits in described:
        dataset = _without_other_splits(dataset, splits, split)
    if contents.videos and dataset.format == UNLABELLED and not images:
        return with_frames(dataset, contents.videos)
    return dataset


def _without_other_splits(dataset: Dataset, splits: Splits, split: str) -> Dataset:
    """For a folder that holds a described dataset among other things."""
    if len(splits.data_file.splits) == 1:
        return dataset
    pictures = {name: set(split_files(splits, name, labels=False)[0]) for name in splits.found}
    others = set().union(*pictures.values()) - pictures.get(split, set())
    kept = {file for file in dataset.files if os.path.abspath(file) not in others}  # noqa: PTH100
    if len(kept) == len(dataset):
        return dataset
    message = f"left out {len(dataset) - len(kept)} image(s) that are not of its {split} split"
    return dataset.select_images(kept).with_problems(
        [Problem(str(splits.data_file.path), message, fatal=False)]
    )


def _read_image_list(path: Path, images: Path | None, labels: bool) -> Dataset:
    """One split of a dataset: YOLO's train.txt, or a list of names in VOC's or KITTI's ImageSets."""
    sets = next((folder for folder in path.absolute().parents[:2] if folder.name == "ImageSets"), None)
    root = sets.parent if sets else path.parent
    if not sets and not images:
        pictures, problems = listed_images(path, root)
        if pictures and Path(pictures[0]).is_file():
            if not labels:
                return unlabelled(str(path), pictures).with_problems(problems)
            if has_yolo_rows(texts := labels_of(pictures)):
                listing = DataFile(path, {}, splits={"train": [str(path)]})
                return read_yolo(root, texts, ImageFolder(root, pictures), listing).with_problems(problems)
    whole = read_contents(Contents(root), images, labels)
    folder = ImageFolder(root, whole.files)
    found = {name: folder.named(name) for name in listed_names(path)}
    if unclear := [name for name, files in found.items() if len(files) != 1]:
        raise DaodError(f"{path}: found no single labelled image for {some_of(unclear)}")
    return whole.select_images({files[0] for files in found.values()})
