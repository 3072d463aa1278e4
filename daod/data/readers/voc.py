"""Pascal VOC: one XML file per image."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from ...errors import DaodError, some_of
from ..dataset import Dataset, DatasetBuilder
from .files import MAX_SMALL_BYTES, reading
from .locate import ImageFolder
from .per_image import paired


class _Annotation(NamedTuple):
    filename: str
    size: tuple[int, int]
    objects: list[tuple[str, list[float]]]


def _number(element: ElementTree.Element, path: str, default: str = "") -> float:
    text = (element.findtext(path) or "").strip() or default
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"<{path}> must be a number with a decimal point or none, not {text!r}")


def _parse(file: str) -> _Annotation:
    try:
        with reading(file, MAX_SMALL_BYTES) as path:
            root = ElementTree.fromstring(path.read_bytes().lstrip())
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>, not <annotation>")
        objects = [
            (
                item.findtext("name") or "",
                [_number(item, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")],
            )
            for item in root.iterfind("object")
        ]
        if not all(name.strip() for name, _ in objects):
            raise ValueError("an <object> has no <name>")
        height, width = (int(_number(root, f"size/{side}", "0")) for side in ("height", "width"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DaodError(f"{file}: not valid Pascal VOC (XML, in UTF-8 unless declared): {error}") from error
    return _Annotation((root.findtext("filename") or "").strip(), (height, width), objects)


def read_voc(name: str, files: Sequence[str], images: ImageFolder, first_pixel: int = 0) -> Dataset:
    """`first_pixel` is 1 where the minima count pixels from 1. Today's labelling tools count from 0."""
    builder, used = DatasetBuilder(name, "Pascal VOC"), set()
    for _, image_file, annotation in paired(builder, files, images, _parse, lambda labels: labels.filename):
        image = builder.add_image(image_file, *annotation.size)
        used.add(image_file)
        for class_name, (x0, y0, x1, y1) in annotation.objects:
            builder.add_box(
                image, builder.add_class(class_name), (x0 - first_pixel, y0 - first_pixel, x1, y1)
            )
    if unlabelled := [file for file in images.files if file not in used]:
        builder.report(name, f"left out images without a usable XML file: {some_of(unlabelled)}", fatal=False)
    dataset = builder.build()
    return dataset.with_classes(sorted(dataset.classes, key=str.casefold))  # the format has no order
