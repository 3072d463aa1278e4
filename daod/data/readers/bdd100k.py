"""BDD100K's labels: the 2018 list, the 2020 list, or one file per image."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from ...errors import DaodError
from ..dataset import Dataset, DatasetBuilder, class_key
from .conventions import CORNERS, checked
from .files import MAX_SMALL_BYTES, expecting, is_true, read_json, require_fields, stream_json_list
from .named_images import locate_all
from .parallel import parse_all

CLASSES = ["person", "rider", "car", "truck", "bus", "motorcycle", "bicycle"]  # shared with Cityscapes
_RENAMES = {"pedestrian": "person", "motor": "motorcycle", "bike": "bicycle"}
_IGNORE_REGIONS = {"other person": "person", "other vehicle": "car", "trailer": "truck"}
_CLASS_INDEX = {
    name: CLASSES.index(ours)
    for name, ours in ({name: name for name in CLASSES} | _RENAMES | _IGNORE_REGIONS).items()
}


class _Frame(NamedTuple):
    image: str
    time_of_day: str | None
    boxes: list[tuple[int, list[float], bool]]


def _objects(entry: dict[str, Any]) -> list[dict[str, Any]]:
    if entry.get("frames"):
        return entry["frames"][0].get("objects") or []
    return entry.get("labels") or []


def _is_ignored(item: dict[str, Any]) -> bool:
    return class_key(item["category"]) in _IGNORE_REGIONS or is_true(
        (item.get("attributes") or {}).get("crowd")
    )


def _frame(labels: bool, entry: dict[str, Any]) -> _Frame:
    objects = _objects(entry) if labels else []
    boxes = [
        (
            _CLASS_INDEX[class_key(item["category"])],
            [float(item["box2d"][corner]) for corner in ("x1", "y1", "x2", "y2")],
            _is_ignored(item),
        )
        for item in objects
        if item.get("box2d") and class_key(item["category"]) in _CLASS_INDEX
    ]
    name = entry["name"]
    return _Frame(
        name if "." in name else f"{name}.jpg", (entry.get("attributes") or {}).get("timeofday"), boxes
    )


def _parse_file(labels: bool, file: str) -> _Frame:
    with expecting("BDD100K", file):
        return _frame(labels, read_json(file, MAX_SMALL_BYTES))


def _frames(files: Sequence[str], per_image: bool, labels: bool) -> Iterator[_Frame]:
    if not per_image:
        entries: Iterable[Any] = stream_json_list(Path(files[0]))
        with expecting("BDD100K", files[0]):
            for entry in tqdm(entries, "Reading labels", leave=False, unit=" frames", delay=1, mininterval=1):
                require_fields(entry, ["name"], "a frame")
                with expecting("BDD100K", f"{files[0]}, frame {entry['name']}"):
                    frame = _frame(labels, entry)
                yield frame
        return
    for _, result in parse_all(partial(_parse_file, labels), files, per_task=200):
        if isinstance(result, DaodError):
            raise result
        yield result


def read_bdd100k(
    files: Sequence[str], per_image: bool, images: Path | None, labels: bool, time_of_day: str | None = None
) -> Dataset:
    """Frames without labels are kept as empty. An image without a frame has no time of day and is not."""
    builder = DatasetBuilder(files[0], "BDD100K")
    names: list[str] = []
    for name in CLASSES if labels else ():
        builder.add_class(name)
    for frame in _frames(files, per_image, labels):
        if time_of_day in (None, frame.time_of_day):
            for kind, corners, crowd in frame.boxes:
                builder.add_box(len(names), kind, corners, crowd)
            names.append(frame.image)
    for file in locate_all(builder, Path(files[0]), names, images):
        builder.add_image(file)
    return checked(builder, CORNERS)
