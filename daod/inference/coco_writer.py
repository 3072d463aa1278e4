"""A COCO file that is written as its images arrive, and that shows whether it was edited since."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from ..files import replacing
from .detections import Detections

# The file starts with this and the checksum of all that follows.
_START = b'{"info": {"description": "Model-labelled by daod", "checksum": "'
_CHECKSUM_LENGTH = 64


def checksum(stream: IO[bytes]) -> str:
    """Of the rest of the stream."""
    digest = hashlib.sha256()
    while block := stream.read(2**20):
        digest.update(block)
    return digest.hexdigest()


def is_unedited(path: Path) -> bool:
    """Whether the file is as a `CocoWriter` left it."""
    with path.open("rb") as stream:
        start = stream.read(len(_START) + _CHECKSUM_LENGTH)
        return start == _START + checksum(stream).encode()


class _JsonList:
    """Numbered entries, kept on the disk."""

    def __init__(self, folder: Path) -> None:
        self.file = TemporaryFile(dir=folder)  # noqa: SIM115
        self.count = 0

    def add(self, entry: dict[str, object]) -> None:
        if self.count:
            self.file.write(b",\n")
        self.count += 1
        self.file.write(json.dumps({"id": self.count, **entry}).encode())

    def write_to(self, stream: IO[bytes], key: str) -> None:
        stream.write(f',\n"{key}": [\n'.encode())
        self.file.seek(0)
        shutil.copyfileobj(self.file, stream)
        stream.write(b"]")


class CocoWriter:
    """Collects detections in flat memory. Nothing is at `path` until `save`.

    Args:
        classes: the names of the categories, whose ids count from 1.
        image_folder: where the images' names start. Labelling tools want relative names.
    """

    def __init__(self, path: Path, classes: Sequence[str], image_folder: Path) -> None:
        self.path = path
        self.classes = classes
        self.image_folder = image_folder
        self.images = _JsonList(path.parent)
        self.annotations = _JsonList(path.parent)

    def add(self, name: str, height: int, width: int, found: Detections) -> None:
        self.images.add({"file_name": name, "height": height, "width": width})
        rows = zip(found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True)
        for box, score, class_index in rows:
            x0, y0, x1, y1 = (round(value, 2) for value in box)
            box_width = round(x1 - x0, 2)
            box_height = round(y1 - y0, 2)
            self.annotations.add(
                {
                    "image_id": self.images.count,
                    "category_id": class_index + 1,
                    "bbox": [x0, y0, box_width, box_height],
                    "score": round(score, 5),
                    "area": round(box_width * box_height, 2),
                    "iscrowd": 0,
                    "segmentation": [],
                }
            )

    def save(self) -> None:
        categories = [{"id": number, "name": name} for number, name in enumerate(self.classes, 1)]
        with TemporaryFile(dir=self.path.parent) as rest, replacing(self.path) as stream:
            rest.write(f'", "image_folder": {json.dumps(str(self.image_folder))}}},\n'.encode())
            rest.write(f'"licenses": [], "categories": {json.dumps(categories)}'.encode())
            self.images.write_to(rest, "images")
            self.annotations.write_to(rest, "annotations")
            rest.write(b"}\n")
            rest.seek(0)
            stream.write(_START + checksum(rest).encode())
            rest.seek(0)
            shutil.copyfileobj(rest, stream)

    def close(self) -> None:
        self.images.file.close()
        self.annotations.file.close()
