"""COCO files."""

import math
from pathlib import Path
from typing import Any

from ...errors import DaodError
from ..dataset import Dataset, DatasetBuilder
from .files import expecting, read_json
from .named_images import locate_all


def read_coco(path: Path, images: Path | None, labels: bool) -> Dataset:
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
        raise DaodError(f"{path}: not a COCO file: it has no list of 'images'")
    builder = DatasetBuilder(path, "COCO")
    with expecting("COCO", path):
        # `daod predict` says where its images were.
        noted = isinstance(content.get("info"), dict) and content["info"].get("image_folder")
        if not images and isinstance(noted, str) and Path(noted).is_dir():
            images = Path(noted)
        image_index = _add_images(builder, content["images"], path, images)
        if labels:
            _add_boxes(builder, content, image_index)
    return builder.build()


def _id_key(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _add_images(builder: DatasetBuilder, entries: list[Any], path: Path, root: Path | None) -> dict[str, int]:
    for number, entry in enumerate(entries, 1):
        if not (isinstance(entry["file_name"], str) and entry["file_name"]):
            raise ValueError(f"image number {number} has the file_name {entry['file_name']!r}")
    files = locate_all(builder, path, [entry["file_name"] for entry in entries], root)
    index: dict[str, int] = {}
    seen_files = set()
    for entry, file in zip(entries, files, strict=True):
        if file in seen_files:
            builder.report(file, "the image is listed twice")
        seen_files.add(file)
        try:
            height, width = (int(float(entry.get(side) or 0)) for side in ("height", "width"))
        except (ValueError, OverflowError):
            raise ValueError(f"the height and width of {entry['file_name']} must be numbers") from None
        if (key := _id_key(entry["id"])) in index:
            builder.report(file, f"duplicate image id {key}")
        index[key] = builder.add_image(file, height, width, entry["id"])
    return index


def _add_boxes(builder: DatasetBuilder, content: dict[str, Any], image_index: dict[str, int]) -> None:
    class_index: dict[str, int] = {}
    annotations = content.get("annotations") or []
    used = {_id_key(entry["category_id"]) for entry in annotations}
    for category in content.get("categories") or []:
        # Roboflow's unused category 0 may have a real one's name, and must not lend it its id.
        index = builder.add_class(str(category["name"]), category["id"], _id_key(category["id"]) in used)
        if class_index.setdefault(_id_key(category["id"]), index) != index:
            builder.report(builder.name, f"duplicate category id {category['id']}")
    seen_ids = set()
    for position, entry in enumerate(annotations, 1):
        own_id = entry.get("id")
        where = f"annotation number {position}" if own_id is None else f"annotation {own_id}"
        if own_id is not None and own_id in seen_ids:
            builder.report(
                builder.name, f"duplicate annotation id {own_id}; both boxes are kept", fatal=False
            )
        seen_ids.add(own_id)
        image = image_index.get(_id_key(entry["image_id"]))
        category = class_index.get(_id_key(entry["category_id"]))
        if image is None or category is None:
            field = "image_id" if image is None else "category_id"
            builder.report(builder.name, f"{where} has the unknown {field} {entry[field]!r}")
        elif (corners := _corners(entry)) is None:
            builder.report(builder.name, f"{where} needs a bbox of four numbers, not {entry.get('bbox')!r}")
        else:
            crowd = entry.get("iscrowd") in (1, "1", "true", "True")
            builder.add_box(image, category, corners, crowd, float(entry.get("area") or 0))


def _corners(entry: dict[str, Any]) -> tuple[float, ...] | None:
    try:
        if not entry.get("bbox"):
            points = [float(value) for polygon in entry["segmentation"] for value in polygon]
            return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])
        x, y, width, height = map(float, entry["bbox"])
    except (KeyError, TypeError, ValueError):
        return None
    return (x, y, x + width, y + height) if math.isfinite(x + y + width + height) else None
