"""Pascal VOC: one XML file per image."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from ...errors import DaodError
from ..dataset import Dataset, DatasetBuilder
from .conventions import CORNERS, centred_corners, checked, enclosing_corners, rotated_corners
from .files import MAX_SMALL_BYTES, is_true, reading
from .locate import ImageFolder
from .per_image import paired, report_left_out


class _Annotation(NamedTuple):
    filename: str
    size: tuple[int, int]
    objects: list[tuple[str, Sequence[float], bool]]  # class, corners, and whether it is difficult


def _to_number(text: str | None, tag: str) -> float:
    try:
        if math.isfinite(value := float(text or "")):
            return value
    except ValueError:
        pass
    raise ValueError(f"<{tag}> must be a number with a decimal point or none, not {(text or '').strip()!r}")


def _number(element: ElementTree.Element, path: str, default: str = "") -> float:
    return _to_number((element.findtext(path) or "").strip() or default, path)


def _coordinates(shape: ElementTree.Element, axis: str) -> list[float]:
    """A polygon's, whether its points are <x1>, <y1>, <x2>, ... or elements with <x> and <y>."""
    return [_to_number(part.text, part.tag) for part in shape.iter() if re.fullmatch(rf"{axis}\d*", part.tag)]


def _corners(item: ElementTree.Element) -> Sequence[float]:
    box = item.find("bndbox")
    if box is not None and box.find("xmin") is not None:
        corners = [_number(box, tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
        attributes = item.find("attributes")  # from CVAT
        degrees = 0 if attributes is None else _number(attributes, "attribute[name='rotation']/value", "0")
        return rotated_corners(corners, math.radians(degrees)) if degrees else corners
    if item.find("robndbox/cx") is not None:
        x, y, width, height, radians = (
            _number(item, f"robndbox/{tag}") for tag in ("cx", "cy", "w", "h", "angle")
        )
        if abs(radians) > 2 * math.pi + 0.01:
            raise ValueError(f"<robndbox/angle> must be in radians, but {radians:g} looks like degrees")
        return rotated_corners(centred_corners(x, y, width, height), radians)
    for shape in (part for part in item if part.tag in ("polygon", "bndbox", "robndbox", "points")):
        xs = _coordinates(shape, "x")
        ys = _coordinates(shape, "y")
        if len(xs) == len(ys) > 1:
            return enclosing_corners(xs, ys)
    found = ", ".join(dict.fromkeys(f"<{part.tag}>" for part in item.iter() if part is not item))
    raise ValueError(
        "an <object> needs a <bndbox> with <xmin>, <ymin>, <xmax> and <ymax>, a <robndbox> or a <polygon>, "
        f"but has {found}"
    )


def _parse(file: str) -> _Annotation:
    try:
        with reading(file, MAX_SMALL_BYTES) as path:
            root = ElementTree.fromstring(path.read_bytes().lstrip())
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()  # without a namespace
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>, not <annotation>")
        objects = [
            (item.findtext("name") or "", _corners(item), is_true(item.findtext("difficult")))
            for item in root.iter("object")
        ]
        if not all(name.strip() for name, *_ in objects):
            raise ValueError("an <object> has no <name>")
        height, width = (int(_number(root, f"size/{side}", "0")) for side in ("height", "width"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DaodError(f"{file}: not valid Pascal VOC (XML, in UTF-8 unless declared): {error}") from error
    return _Annotation((root.findtext("filename") or "").strip(), (height, width), objects)


def read_voc(name: str, files: Sequence[str], images: ImageFolder, first_pixel: int = 0) -> Dataset:
    """`first_pixel` is 1 where the minima count pixels from 1. Today's labelling tools count from 0."""
    builder = DatasetBuilder(name, "Pascal VOC")
    used = set()
    for _, image_file, annotation in paired(builder, files, images, _parse, lambda labels: labels.filename):
        image = builder.add_image(image_file, *annotation.size)
        used.add(image_file)
        for class_name, (x0, y0, x1, y1), difficult in annotation.objects:
            corners = (x0 - first_pixel, y0 - first_pixel, x1, y1)
            builder.add_box(image, builder.add_class(class_name), corners, difficult=difficult)
    report_left_out(builder, images, used)
    dataset = checked(builder, CORNERS)
    return dataset.with_classes(sorted(dataset.classes, key=str.casefold))  # the format has no order
