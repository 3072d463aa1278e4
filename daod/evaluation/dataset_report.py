"""What `daod check` says about a dataset."""

from collections import Counter
from typing import Any

import numpy as np
from PIL import Image
from tabulate import tabulate

from ..data import Dataset
from ..errors import DaodError, some_of
from .pictures import draw_boxes, tile

_SHEET_IMAGES, _SHEET_COLUMNS = 16, 4


def summarise(dataset: Dataset) -> dict[str, Any]:
    counts = dataset.box_counts()
    sides = np.sqrt((dataset.boxes[:, 2:] - dataset.boxes[:, :2]).prod(1))
    sizes = Counter(f"{width}x{height}" for height, width in dataset.sizes.tolist() if height)
    return {
        "format": dataset.format,
        "images": len(dataset),
        "boxes": {name: count for name, count in counts.items() if count},
        "unused_classes": [name for name, count in counts.items() if not count],
        "crowd_regions": int(dataset.crowd.sum()),
        "images_without_boxes": len(dataset) - len(np.unique(dataset.box_images)),
        "image_sizes": dict(sizes.most_common()),
        "box_sizes": {
            name: np.percentile(sides[(dataset.box_classes == index) & ~dataset.crowd], [0, 50, 100])
            .round(1)
            .tolist()
            for index, name in enumerate(dataset.classes)
            if counts[name]
        },
        "protocol": dataset.protocol,
        "problems": [problem._asdict() for problem in dataset.problems],
    }


def describe(summary: dict[str, Any]) -> str:
    sizes = [f"{size} ({count})" for size, count in summary["image_sizes"].items()]
    facts = {
        "Format": summary["format"],
        "Images": f"{summary['images']}, of which {summary['images_without_boxes']} have no boxes",
        "Image sizes": some_of(sizes, 5),
        "Boxes": str(sum(summary["boxes"].values())),
        "Crowd regions": summary["crowd_regions"],
        "Unused classes": ", ".join(summary["unused_classes"]),
        **{name.capitalize(): value for name, value in summary["protocol"].items()},
    }
    lines = [f"{name}: {value}" for name, value in facts.items() if value]
    if rows := [[name, count, *summary["box_sizes"][name]] for name, count in summary["boxes"].items()]:
        lines += [
            "",
            tabulate(rows, ["class", "boxes", "min √area, px", "median", "max"], disable_numparse=[0]),
        ]
    problems = summary["problems"]
    lines += ["", *(f"{'error' if p['fatal'] else 'note'}: {p['file']}: {p['message']}" for p in problems)]
    errors = sum(problem["fatal"] for problem in problems)
    lines.append(
        f"{errors} error(s) and {len(problems) - errors} note(s)" if problems else "No problems found"
    )
    # Names come from the user's files and must not steer the terminal.
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in "\n".join(lines))


def contact_sheet(dataset: Dataset) -> Image.Image:
    """Readable images, spread evenly over the dataset, with their boxes."""
    broken = {problem.file for problem in dataset.problems if problem.fatal}
    if not (readable := [image for image, file in enumerate(dataset.files) if file not in broken]):
        raise DaodError(f"{dataset.name}: no readable image for a contact sheet")
    panels = []
    for position in np.linspace(0, len(readable) - 1, min(len(readable), _SHEET_IMAGES)).astype(int):
        image = readable[position]
        name, rows = dataset.files[image].rpartition("/")[2], dataset.box_rows(image)
        boxes, classes = dataset.boxes[rows], dataset.box_classes[rows].tolist()
        panels.append(draw_boxes(dataset.pixels(image), boxes, classes, dataset.classes, name, 400))
    return tile(panels, _SHEET_COLUMNS)
