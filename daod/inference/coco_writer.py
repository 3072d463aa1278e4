"""A COCO file that is written as its images arrive."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

from ..files import replacing
from .predictor import Detections

_LISTS = ("images", "annotations")


class CocoWriter:
    def __init__(self, path: Path, classes: Sequence[str], image_folder: Path) -> None:
        """File names will be relative to `image_folder`, as labelling tools want them."""
        self.path, self.images, self.boxes = path, 0, 0
        self.header = {
            "info": {"description": "Model-labelled by daod", "image_folder": str(image_folder)},
            "licenses": [],
            "categories": [{"id": number, "name": name} for number, name in enumerate(classes, 1)],
        }
        self.lists = {name: TemporaryFile(dir=path.parent) for name in _LISTS}  # noqa: SIM115

    def _append(self, name: str, number: int, entry: dict[str, object]) -> None:
        self.lists[name].write(b",\n" * (number > 1) + json.dumps({"id": number, **entry}).encode())

    def add(self, name: str, height: int, width: int, found: Detections) -> None:
        self.images += 1
        self._append("images", self.images, {"file_name": name, "height": height, "width": width})
        for box, score, kind in zip(
            found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True
        ):
            x0, y0, x1, y1 = (round(value, 2) for value in box)
            size = [round(x1 - x0, 2), round(y1 - y0, 2)]
            self.boxes += 1
            entry = {
                "image_id": self.images,
                "category_id": kind + 1,
                "bbox": [x0, y0, *size],
                "score": round(score, 5),
            }
            self._append(
                "annotations",
                self.boxes,
                entry | {"area": round(size[0] * size[1], 2), "iscrowd": 0, "segmentation": []},
            )

    def close(self) -> None:
        """With no image, an earlier file stays as it is."""
        if self.images:
            with replacing(self.path) as stream:
                stream.write(json.dumps(self.header)[:-1].encode())
                for name, entries in self.lists.items():
                    stream.write(f',\n"{name}": [\n'.encode())
                    entries.seek(0)
                    shutil.copyfileobj(entries, stream)
                    stream.write(b"]")
                stream.write(b"}\n")
        for entries in self.lists.values():
            entries.close()
