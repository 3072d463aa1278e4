"""YOLO: one text file per image, with boxes or polygons as shares of the image's size."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import yaml

from ...errors import DaodError, some_of
from ..checks import with_image_sizes
from ..dataset import Dataset, DatasetBuilder
from .files import read_text
from .locate import ImageFolder
from .per_image import paired

_NAME_FILES = ("data.yaml", "*.yaml", "*.yml", "*.names", "classes.txt", "_darknet.labels")


def _names_in(file: Path) -> tuple[dict[int, str], bool]:
    """Class names by number, and whether rows carry keypoints."""
    if file.suffix not in (".yaml", ".yml"):
        return dict(enumerate(line.strip() for line in read_text(file).strip().splitlines())), False
    try:
        # BaseLoader keeps names such as "no" or "010" as text.
        content = yaml.load(read_text(file), yaml.BaseLoader)
        names = content.get("names", []) if isinstance(content, dict) else []
        numbered = names if isinstance(names, dict) else dict(enumerate(names))
        if isinstance(names, str) or not all(isinstance(name, str) for name in numbered.values()):
            raise ValueError("'names' must be a list of names, or map numbers to names")
        has_keypoints = bool(names) and "kpt_shape" in content
        return {int(number): name for number, name in numbered.items()}, has_keypoints
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DaodError(f"{file}: not a valid YOLO data file: {' '.join(str(error).split())}") from error


def _class_names(root: Path, first_label: str) -> tuple[dict[int, str], bool]:
    """From the nearest file that lists them, looking upwards from the labels."""
    below_root = len(Path(first_label).absolute().parts) - len(root.absolute().parts)
    for folder in Path(first_label).absolute().parents[: max(below_root, 1) + 2]:
        for pattern in _NAME_FILES:
            files = [file for file in sorted(folder.glob(pattern)) if not file.name.startswith(".")]
            found = {file: names for file in files if (names := _names_in(file))[0]}
            if len({str(names) for names in found.values()}) > 1:
                raise DaodError(f"{folder}: {some_of([file.name for file in found])} list different classes")
            if found:
                return next(iter(found.values()))
    raise DaodError(f"{root}: YOLO labels need their class names in data.yaml, obj.names or classes.txt")


def _parse(keypoints: bool, file: str) -> list[tuple[int, tuple[float, ...]]]:
    rows = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if fields := line.partition("#")[0].split():
            try:
                rows.append(_row(fields[:5] if keypoints else fields))
            except ValueError as error:
                raise DaodError(f"{file}: line {number}, {line[:60]!r}: {error}") from error
    return rows


def _row(fields: list[str]) -> tuple[int, tuple[float, ...]]:
    try:
        kind, *values = map(float, fields)
    except ValueError:
        raise ValueError("expected only numbers, with decimal points and separated by spaces") from None
    if not kind.is_integer() or not math.isfinite(sum(values)):
        raise ValueError("expected a whole class number and finite coordinates")
    if len(values) in (4, 5):  # a fifth value is a detector's confidence
        x, y, width, height = values = values[:4]
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) >= 6 and len(values) % 2 == 0:
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        raise ValueError("expected a class and then x, y, width and height, or a polygon's points")
    if max(values) > 2:
        raise ValueError("coordinates must be shares of the image's size, not pixels")
    return int(kind), corners


def read_yolo(root: Path, files: Sequence[str], images: ImageFolder) -> Dataset:
    """An image without a label file shows no object, as in YOLO itself."""
    builder, (names, keypoints) = DatasetBuilder(root, "YOLO"), _class_names(root, files[0])
    classes = {number: builder.add_class(name, number) for number, name in sorted(names.items()) if name}
    index = {file: builder.add_image(file) for file in images.files}
    for file, image_file, rows in paired(builder, files, images, partial(_parse, keypoints)):
        image = index.pop(image_file)
        for kind, corners in rows:
            if kind in classes:
                builder.add_box(image, classes[kind], corners)
            else:
                builder.report(file, f"class {kind} has no name; there are {len(classes)} names")
    if index:
        builder.report(root, f"images without labels count as empty: {some_of(list(index))}", fatal=False)
    shares = with_image_sizes(builder.build())
    scales = np.tile(shares.sizes[shares.box_images, ::-1].clip(min=1), 2)
    return replace(shares, boxes=shares.boxes * scales, areas=np.zeros_like(shares.areas)).clipped()
