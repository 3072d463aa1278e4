"""Model-labelled images as Label Studio imports them. It takes no COCO file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from .detections import Detections

# The names by which a task's boxes refer to the parts of the labelling interface.
_IMAGE = "image"
_LABELS = "label"


def task(file: str, height: int, width: int, found: Detections) -> dict[str, Any]:
    """One image with its boxes. `file` starts at Label Studio's root of local files."""
    regions: list[dict[str, Any]] = []
    percent = (found.boxes * 100 / [width, height, width, height]).tolist()
    for (x0, y0, x1, y1), name, score in zip(percent, found.names, found.scores.tolist(), strict=True):
        box = {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0, "rotation": 0}
        regions.append(
            {
                "id": f"box{len(regions) + 1}",
                "type": "rectanglelabels",
                "from_name": _LABELS,
                "to_name": _IMAGE,
                "original_width": width,
                "original_height": height,
                "image_rotation": 0,
                "score": round(score, 5),
                "value": box | {"rectanglelabels": [name]},
            }
        )
    return {
        "data": {_IMAGE: f"/data/local-files/?d={quote(file, errors='surrogateescape')}"},
        "predictions": [{"model_version": "daod", "result": regions}],
    }


def save_project(tasks: Sequence[dict[str, Any]], classes: Sequence[str], folder: Path) -> None:
    """Write tasks.json, and the labelling interface that they need as interface.xml."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=_IMAGE, value=f"${_IMAGE}", zoom="true")
    labels = ElementTree.SubElement(view, "RectangleLabels", name=_LABELS, toName=_IMAGE)
    for name in classes:
        ElementTree.SubElement(labels, "Label", value=name)
    ElementTree.indent(view)
    folder.mkdir()
    ElementTree.ElementTree(view).write(folder / "interface.xml", "utf-8")
    (folder / "tasks.json").write_text(json.dumps(tasks, indent=1))
