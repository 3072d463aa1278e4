"""What `daod check` says about a dataset."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from tabulate import tabulate

from ..config.class_names import Classes, Renames, class_names, renamings
from ..data import Dataset
from ..data.catalog import open_splits
from ..data.checks import fully_checked
from ..data.class_matching import names_of, require_classes
from ..data.dataset import distinct_classes
from ..errors import DaodError, some_of
from .pictures import draw_boxes, tile
from .tables import printable

_SHEET_IMAGES = 16
_SHEET_COLUMNS = 4
_SHEET_PANEL_WIDTH = 400


class DatasetCheck:
    """Reads every split of a dataset and decodes all its images.

    Args:
        entry: a registered name, PATH, or PATH::IMAGE_FOLDER.
        classes: describe only these, by their new names.
        rename: each old name of the labels with its new one.
    """

    def __init__(self, entry: str, classes: Classes = None, rename: Renames = None) -> None:
        splits = _on_classes(open_splits(entry), class_names(classes), dict(renamings(rename)))
        self.splits = {name: fully_checked(dataset) for name, dataset in splits.items()}
        datasets = self.splits.values()
        self.problems = [*dict.fromkeys(problem for dataset in datasets for problem in dataset.problems)]
        self.failed = any(problem.fatal for problem in self.problems)
        if not any(map(len, datasets)) and not self.failed:
            raise DaodError(f"{entry}: no images found")

    def summary(self) -> dict[str, Any]:
        """The figures of the first split and the problems of all. "splits" has each split's figures."""
        figures = {name: _figures(dataset) for name, dataset in self.splits.items()}
        summary = next(iter(figures.values())) | {
            "problems": [problem._asdict() for problem in self.problems]
        }
        return summary if "" in figures else summary | {"splits": figures}

    def describe(self) -> str:
        lines = []
        for name, dataset in self.splits.items():
            lines += [*_description(name, _figures(dataset)), ""]
        lines += [f"{'error' if problem.fatal else 'note'}: {problem}" for problem in self.problems]
        errors = sum(problem.fatal for problem in self.problems)
        notes = len(self.problems) - errors
        lines.append(f"{errors} error(s) and {notes} note(s)" if self.problems else "No problems found")
        return printable("\n".join(lines))

    def contact_sheet(self) -> Image.Image:
        """Readable images, spread evenly over each split, with their boxes."""
        count = _SHEET_IMAGES // len(self.splits)
        panels = [panel for dataset in self.splits.values() for panel in _panels(dataset, count)]
        if not panels:
            raise DaodError("there is no readable image for a contact sheet")
        return tile(panels, _SHEET_COLUMNS)


def _on_classes(
    splits: dict[str, Dataset], classes: Sequence[str], renames: dict[str, str]
) -> dict[str, Dataset]:
    """As a run with these flags would see them."""
    if renames:
        require_classes("--rename", list(renames), names_of(splits.values()))
        splits = {name: dataset.renamed(renames) for name, dataset in splits.items()}
    if classes:
        require_classes("--classes", classes, names_of(splits.values()))
        splits = {name: dataset.with_classes(distinct_classes(classes)) for name, dataset in splits.items()}
    return splits


def _figures(dataset: Dataset) -> dict[str, Any]:
    counts = dataset.box_counts()
    sides = np.sqrt((dataset.boxes[:, 2:] - dataset.boxes[:, :2]).prod(1))
    sizes = Counter(f"{width}x{height}" for height, width in dataset.sizes.tolist() if height)
    crowds = np.column_stack([dataset.box_images, dataset.boxes])[dataset.crowd & ~dataset.difficult]
    return {
        "format": dataset.format,
        "images": len(dataset),
        "boxes": {name: count for name, count in counts.items() if count},
        "unused_classes": [name for name, count in counts.items() if not count],
        "crowd_regions": len(np.unique(crowds, axis=0)),  # a region may be there for every class
        "difficult_boxes": int(dataset.difficult.sum()),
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
    }


def _description(split: str, summary: dict[str, Any]) -> list[str]:
    sizes = [f"{size} ({count})" for size, count in summary["image_sizes"].items()]
    facts = {
        "Split": split,
        "Format": summary["format"],
        "Images": f"{summary['images']}, of which {summary['images_without_boxes']} have no boxes",
        "Image sizes": some_of(sizes, 5),
        "Boxes": str(sum(summary["boxes"].values())),
        "Crowd regions": summary["crowd_regions"],
        "Difficult boxes": summary["difficult_boxes"],
        "Unused classes": ", ".join(summary["unused_classes"]),
        **{name.capitalize(): value for name, value in summary["protocol"].items()},
    }
    lines = [f"{name}: {value}" for name, value in facts.items() if value]
    if rows := [[name, count, *summary["box_sizes"][name]] for name, count in summary["boxes"].items()]:
        lines += [
            "",
            tabulate(rows, ["class", "boxes", "min √area, px", "median", "max"], disable_numparse=[0]),
        ]
    return lines


def _panels(dataset: Dataset, count: int) -> list[Image.Image]:
    broken = {problem.file for problem in dataset.problems if problem.fatal}
    readable = [image for image, file in enumerate(dataset.files) if file not in broken]
    panels = []
    for position in np.linspace(0, len(readable) - 1, min(len(readable), count)).astype(int):
        image = readable[position]
        name = dataset.files[image].rpartition("/")[2]
        rows = dataset.box_rows(image)
        classes = dataset.box_classes[rows].tolist()
        pixels = dataset.pixels(image)
        panels.append(
            draw_boxes(pixels, dataset.boxes[rows], classes, dataset.classes, name, _SHEET_PANEL_WIDTH)
        )
    return panels
