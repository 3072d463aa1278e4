"""YOLO: one text file per image, with boxes or polygons as shares of the image's size."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import DaodError, some_of
from ..checks import with_image_sizes
from ..dataset import Dataset, DatasetBuilder, class_key
from .conventions import CENTRE_AND_SIZE, convention_problem
from .data_file import DataFile, class_list_in
from .files import by_folder, containing, folder_of, name_of, stem
from .locate import ImageFolder
from .per_image import paired, report_left_out
from .spelling import swapped
from .yolo_rows import Corners, Rows, parse_rows

# Text files that exports put beside the labels.
_NOT_LABELS = re.compile(
    r"readme.*|licen[cs]e|classes|labelmap|notes?|train|val(id(ation)?)?|test|trainval|default"
)
_ROW = rb"(?m)^\W*\d+(\.0*)?(?=.*\d[.,]\d)([ \t]+-?\d*[.,]?\d+(e-\d+)?){4}"
_BACKGROUND_FOLDER = re.compile(r"(background|negative|empty|bg)s?([-_ ]\w+)?", re.IGNORECASE)


def label_texts(texts: Sequence[str], pictures: Sequence[str]) -> list[str]:
    """The text files that may be labels."""
    texts = [file for file in texts if "/ImageSets/" not in file]
    doubtful = {file for file in texts if _NOT_LABELS.fullmatch(stem(file))}
    stems = {stem(file) for file in pictures} if doubtful else set()
    return [file for file in texts if file not in doubtful or (stem(file) in stems and _is_rows(file))]


def _is_rows(file: str) -> bool:
    return bool(containing([file], _ROW + rb"|\A\Z"))


def has_yolo_rows(texts: Sequence[str]) -> bool:
    return any(containing(files, _ROW) for files in by_folder(texts).values())


def _class_lists(root: Path, folders: Collection[str]) -> dict[str, DataFile | None]:
    """For each folder of labels, the nearest list of classes, up to two folders above `root`."""
    list_in = functools.cache(class_list_in)
    lists = {}
    for folder in folders:
        path = Path(folder).absolute()
        levels = max(len(path.parts) - len(root.absolute().parts), 0) + 2
        lists[folder] = next(filter(None, map(list_in, [path, *path.parents[:levels]])), None)
    return lists


def _parse(with_keypoints: Collection[str], file: str) -> Rows:
    return parse_rows(file, folder_of(file) in with_keypoints)


class _Classes:
    """Adds the classes of several lists, whose numbers may clash, by name."""

    def __init__(self, builder: DatasetBuilder, lists: dict[str, DataFile | None]) -> None:
        self.builder = builder
        self.lists = lists
        self.indices: dict[Path, dict[int, int]] = {}
        ids: dict[str, int] = {}
        for class_list in filter(None, lists.values()):
            if class_list.path in self.indices:
                continue
            first_id = max(ids.values(), default=-1) + 1
            self.indices[class_list.path] = {
                number: builder.add_class(name, ids.setdefault(class_key(name), first_id + number))
                for number, name in sorted(class_list.names.items())
                if name
            }

    def add_box(self, file: str, image: int, number: int, corners: Corners) -> None:
        class_list = self.lists[folder_of(file)]
        if class_list is None:
            raise DaodError(
                f"{folder_of(file)}: YOLO labels need their class names "
                "in data.yaml, obj.names or classes.txt"
            )
        indices = self.indices[class_list.path]
        if number in indices:
            self.builder.add_box(image, indices[number], corners)
        else:
            self.builder.report(
                file, f"class {number} has no name; {class_list.path} has {len(indices)} names"
            )


def _takes_part(folder: str, labelled_folders: Collection[str]) -> bool:
    """Whether a folder's images belong to the dataset, unlike example photos or an unlabelled split."""
    return (
        folder in labelled_folders
        or bool(_BACKGROUND_FOLDER.fullmatch(name_of(folder)))
        or swapped(Path(folder), "images", "labels") is not None
    )


def read_yolo(
    root: Path, files: Sequence[str], images: ImageFolder, data_file: DataFile | None = None
) -> Dataset:
    """An image without a label file shows no object, as in YOLO itself.

    Args:
        root: the dataset's folder.
        files: the label files.
        images: if `data_file` has splits, exactly those that it names; else folders without labels go.
        data_file: the source of the class names; without one, each folder takes the nearest list.
    """
    builder = DatasetBuilder(root, "YOLO")
    folders = by_folder(files)
    if data_file and data_file.names:
        lists: dict[str, DataFile | None] = dict.fromkeys(folders, data_file)
    else:
        lists = _class_lists(root, folders)
    with_keypoints = {
        folder for folder, class_list in lists.items() if class_list and class_list.has_keypoints
    }
    labelled = _add_labels(builder, files, images, _Classes(builder, lists), with_keypoints)

    kept = images.files
    if not (data_file and data_file.splits):
        labelled_folders = by_folder(labelled)
        groups = by_folder(kept).items()
        kept = [file for folder, own in groups if _takes_part(folder, labelled_folders) for file in own]
        report_left_out(builder, images, set(kept))
    if empty := [file for file in kept if file not in labelled]:
        builder.report(root, f"images without labels count as empty: {some_of(empty)}", fatal=False)

    shares = builder.as_written().select_images(set(kept))
    if problem := convention_problem(shares, CENTRE_AND_SIZE, in_shares=True):
        shares = shares.with_problems([problem])
    shares = with_image_sizes(shares)
    scales = np.tile(shares.sizes[shares.box_images, ::-1].clip(min=1), 2)
    return replace(shares, boxes=shares.boxes * scales, areas=np.zeros_like(shares.areas)).clipped()


def _add_labels(
    builder: DatasetBuilder,
    files: Sequence[str],
    images: ImageFolder,
    classes: _Classes,
    with_keypoints: Collection[str],
) -> set[str]:
    """Adds all images and the boxes, and returns the images that have a label file."""
    index = {file: builder.add_image(file) for file in images.files}
    labelled = set()
    long_rows: Counter[str] = Counter()
    unclear = []
    for file, image_file, rows in paired(builder, files, images, functools.partial(_parse, with_keypoints)):
        labelled.add(image_file)
        for number, corners in rows.clear:
            classes.add_box(file, index[image_file], number, corners)
        long_rows.update(rows.long_rows)
        unclear += [(file, index[image_file], row) for row in rows.unclear]
    # A row that has two readings is of the same kind as the other long rows. Some poses pass for
    # polygons, so those must be the majority.
    if long_rows["box"] and long_rows["polygon"]:
        message = "some rows are boxes with a track id or keypoints, and some can only be polygons"
        builder.report(builder.name, f"{message}; if all are boxes, keep only the first five columns")
    elif long_rows["box"] or long_rows["polygon"] >= len(unclear):
        for file, image, (_, number, box, polygon) in unclear:
            classes.add_box(file, image, number, box if long_rows["box"] else polygon)
    else:
        file, _, (line, *_) = unclear[0]
        builder.report(
            file,
            f"line {line} ({len(unclear)} such row(s) in all) can be a polygon, or a box followed by a "
            "confidence and a track id or by keypoints. For boxes, keep the first five columns or put "
            "kpt_shape into data.yaml; for polygons, repeat each one's first point at its end",
        )
    return labelled
