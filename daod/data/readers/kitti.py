"""KITTI: one text file per image, with a class name and a box in pixels in each row."""

import math
from collections.abc import Sequence

from ...errors import DaodError
from ..dataset import Dataset, DatasetBuilder, class_key
from .conventions import CORNERS, checked
from .files import by_folder, containing, read_text
from .locate import ImageFolder
from .per_image import paired, report_left_out

_ROW = rb"(?m)^[ \t]*[A-Za-z\x80-\xff][^\s:]*([ \t]+[A-Za-z]+)*([ \t]+-?\d[\d.,eE+-]*){14,15}[ \t\r]*$"
_SNIFFED_FILES = 4  # in each folder
_NUMBERS = 14  # truncation, occlusion, angle, the box, and the object in 3D; a score may follow
_IGNORED = class_key("DontCare")


def kitti_files(texts: Sequence[str]) -> list[str]:
    """The text files of the folders that hold KITTI's labels, and not its calibration."""
    return [
        file
        for files in by_folder(texts).values()
        if containing(files[:: math.ceil(len(files) / _SNIFFED_FILES)], _ROW)
        for file in files
    ]


def _row(fields: list[str]) -> tuple[str, list[float]]:
    words = next((count for count, field in enumerate(fields) if count and not field[0].isalpha()), 0)
    numbers = [float(field) for field in fields[words:]]
    if not words or len(numbers) not in (_NUMBERS, _NUMBERS + 1) or not math.isfinite(sum(numbers[3:7])):
        raise ValueError
    return " ".join(fields[:words]), numbers[3:7]


def _parse(file: str) -> list[tuple[str, list[float]]]:
    rows = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if fields := line.partition("#")[0].split():
            try:
                rows.append(_row(fields))
            except ValueError:
                raise DaodError(
                    f"{file}: line {number}, {line[:60]!r}: expected a class name and {_NUMBERS} numbers "
                    "with decimal points, as in KITTI"
                ) from None
    return rows


def read_kitti(name: str, files: Sequence[str], images: ImageFolder) -> Dataset:
    """A DontCare region becomes a crowd of every class."""
    builder = DatasetBuilder(name, "KITTI")
    used = set()
    classes = set()
    regions = []
    for _, image_file, rows in paired(builder, files, images, _parse):
        image = builder.add_image(image_file)
        used.add(image_file)
        for class_name, corners in rows:
            if class_key(class_name) == _IGNORED:
                regions.append((image, corners))
            else:
                kind = builder.add_class(class_name)
                classes.add(kind)
                builder.add_box(image, kind, corners)
    for image, corners in regions:
        for kind in classes:
            builder.add_box(image, kind, corners, crowd=True)
    report_left_out(builder, images, used)
    dataset = checked(builder, CORNERS)
    return dataset.with_classes(sorted(dataset.classes, key=str.casefold))  # the format has no order
