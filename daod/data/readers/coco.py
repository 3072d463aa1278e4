"""COCO files."""

import math
from pathlib import Path
from typing import Any

from ...errors import DaodError, some_of
from ..dataset import Dataset, DatasetBuilder
from .conventions import CORNER_AND_SIZE, checked, enclosing_corners, rotated_corners
from .files import expecting, is_true, read_json, require_fields
from .named_images import locate_all

_FIELDS = {
    "images": ("id", "file_name"),
    "annotations": ("image_id", "category_id"),
    "categories": ("id", "name"),
}
_DETECTRON2_XYWH = 1  # its `bbox_mode` for COCO's convention


def read_coco(path: Path, images: Path | None, labels: bool) -> Dataset:
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
        found = some_of(list(content), 10) if isinstance(content, dict) else ""
        raise DaodError(
            f"{path}: not a COCO file: it has {found or 'no keys'}, and needs {', '.join(_FIELDS)} as lists"
        )
    builder = DatasetBuilder(path, "COCO")
    with expecting("COCO", path):
        _require_layout(content, labels)
        image_index = _add_images(builder, content["images"], path, images or _noted_folder(content, path))
        if labels:
            _add_boxes(builder, content, image_index)
    return checked(builder, CORNER_AND_SIZE)


def _noted_folder(content: dict[str, Any], path: Path) -> Path | None:
    """`daod predict` says where its images were."""
    noted = isinstance(content.get("info"), dict) and content["info"].get("image_folder")
    if isinstance(noted, str) and (path.parent / noted).is_dir():
        return path.parent / noted
    return None


def _require_layout(content: dict[str, Any], labels: bool) -> None:
    """Names every key that is wanted and not found, so that one edit mends the file."""
    faults = []
    lists = [key for key, value in content.items() if isinstance(value, list) and value]
    others = [key for key in lists if key not in (*_FIELDS, "licenses", "videos", "tracks")]
    for key in _FIELDS if labels else ["images"]:
        if key not in content and (others or content.get("annotations")):
            faults.append(f"it has the keys {some_of(list(content), 10)}, but needs {key!r}")
        try:
            entries = content.get(key) or []
            if not isinstance(entries, list):
                raise ValueError(f"{key!r} must be a list")
            for entry in entries:
                require_fields(entry, _FIELDS[key], f"an entry of {key!r}")
        except ValueError as error:
            faults.append(str(error))
    if faults:
        raise ValueError("; ".join(faults))


def id_key(value: Any) -> str:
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
        if (key := id_key(entry["id"])) in index:
            builder.report(file, f"duplicate image id {key}")
        index[key] = builder.add_image(file, height, width, entry["id"])
    return index


def _add_boxes(builder: DatasetBuilder, content: dict[str, Any], image_index: dict[str, int]) -> None:
    class_index: dict[str, int] = {}
    annotations = content.get("annotations") or []
    used = {id_key(entry["category_id"]) for entry in annotations}
    for category in content.get("categories") or []:
        if category["name"] is None or not str(category["name"]).strip():
            raise ValueError(f"category {category['id']} has no name")
        # Roboflow's unused category 0 may have a real one's name, and must not lend it its id.
        index = builder.add_class(str(category["name"]), category["id"], id_key(category["id"]) in used)
        if class_index.setdefault(id_key(category["id"]), index) != index:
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
        image = image_index.get(id_key(entry["image_id"]))
        category = class_index.get(id_key(entry["category_id"]))
        if image is None or category is None:
            field = "image_id" if image is None else "category_id"
            builder.report(builder.name, f"{where} has the unknown {field} {entry[field]!r}")
        elif (corners := _corners(entry)) is None:
            builder.report(builder.name, f"{where} needs a bbox of four numbers, not {entry.get('bbox')!r}")
        else:
            # CVAT keeps these under "attributes".
            extras = entry | entry["attributes"] if isinstance(entry.get("attributes"), dict) else entry
            if entry.get("bbox_mode", _DETECTRON2_XYWH) != _DETECTRON2_XYWH:
                raise ValueError(
                    f"{where} has the bbox_mode {entry['bbox_mode']}, not x, y, width and height"
                )
            if entry.get("angle"):
                raise ValueError(f"{where} has an 'angle', whose unit is unknown; give degrees as 'rotation'")
            if entry.get("bbox") and (degrees := _rotation(extras)):
                corners = rotated_corners(corners, math.radians(degrees))
            crowd = is_true(entry.get("iscrowd")) or is_true(entry.get("ignore"))
            difficult = is_true(extras.get("difficult")) and not is_true(entry.get("iscrowd"))
            builder.add_box(image, category, corners, crowd, float(entry.get("area") or 0), difficult)


def _rotation(extras: dict[str, Any]) -> float:
    """In degrees, about the box's centre. A pose in three dimensions has the same key."""
    rotation = extras.get("rotation")
    return float(rotation) if rotation and isinstance(rotation, int | float | str) else 0


def _corners(entry: dict[str, Any]) -> tuple[float, ...] | None:
    try:
        if not entry.get("bbox"):
            points = [float(value) for polygon in entry["segmentation"] for value in polygon]
            return enclosing_corners(points[::2], points[1::2])
        if not isinstance(entry["bbox"], list):
            return None
        x, y, width, height = map(float, entry["bbox"])
    except (KeyError, TypeError, ValueError):
        return None
    return (x, y, x + width, y + height) if math.isfinite(x + y + width + height) else None
