"""A dataset in memory, and the builder through which every reader makes one."""

from __future__ import annotations

import functools
import unicodedata
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import DaodError
from .images import read_image


class Problem(NamedTuple):
    """Something wrong with one file of a dataset."""

    file: str
    message: str
    fatal: bool = True  # otherwise the reader has dealt with it, as the message says

    @staticmethod
    def from_error(file: str, error: DaodError) -> Problem:
        return Problem(file, str(error).removeprefix(f"{file}: "))

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


@functools.lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """Names with one key are one class: letter case, spacing and Unicode form don't count."""
    return _tidy(name).casefold()


def distinct_classes(names: Iterable[str]) -> list[str]:
    """In order, each in its first spelling."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(class_key(name), name)
    return list(first.values())


@dataclass(frozen=True)
class Dataset:
    """I images and their M boxes, in columns: a million boxes stay small and cheap to share.

    Args:
        name: the entry that it was opened by.
        format: such as "COCO".
        files: the I images' paths.
        image_ids: the dataset's own id of each image.
        sizes: [I, 2], height and width; 0 where neither the labels nor a check has said.
        classes: the class names.
        category_ids: the dataset's own id of each class.
        box_images: [M], ascending indices into `files`.
        box_classes: [M], indices into `classes`.
        boxes: [M, 4], x0, y0, x1, y1 in pixels.
        areas: [M], for COCO's small, medium and large.
        crowd: [M] bool, regions that are neither trained on nor scored.
        difficult: [M] bool, the `crowd` boxes that are one object each, as in Pascal VOC.
        problems: errors and notes from reading and checking.
        protocol: facts that results must state.
        scores: [M], the probability that each box is real, if a model gave them.
    """

    name: str
    format: str
    files: list[str]
    image_ids: list[int | str]
    sizes: np.ndarray
    classes: list[str]
    category_ids: list[int | str]
    box_images: np.ndarray
    box_classes: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray
    crowd: np.ndarray
    difficult: np.ndarray
    problems: list[Problem] = field(default_factory=list)
    protocol: dict[str, str] = field(default_factory=dict)
    scores: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.files)

    def pixels(self, image: int) -> np.ndarray:
        return read_image(self.files[image], tuple(self.sizes[image].tolist()))

    def box_rows(self, image: int) -> slice:
        return slice(*np.searchsorted(self.box_images, [image, image + 1]))

    def box_counts(self) -> dict[str, int]:
        counts = np.bincount(self.box_classes[~self.crowd], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def with_problems(self, problems: Iterable[Problem]) -> Dataset:
        return replace(self, problems=[*dict.fromkeys([*self.problems, *problems])])

    def select_boxes(self, rows: np.ndarray) -> Dataset:
        columns = ("box_images", "box_classes", "boxes", "areas", "crowd", "difficult")
        scores = None if self.scores is None else self.scores[rows]
        return replace(self, **{name: getattr(self, name)[rows] for name in columns}, scores=scores)

    def scores_of(self, rows: slice) -> np.ndarray:
        """With 1 for true labels."""
        return np.ones(len(self.boxes[rows])) if self.scores is None else self.scores[rows]

    def select_images(self, files: Collection[str]) -> Dataset:
        kept = np.array([file in files for file in self.files], dtype=bool)
        dropped = set(self.files) - set(files)
        return replace(
            self,
            files=list(compress(self.files, kept)),
            image_ids=list(compress(self.image_ids, kept)),
            sizes=self.sizes[kept],
            box_images=(kept.cumsum() - 1)[self.box_images],
            problems=[problem for problem in self.problems if problem.file not in dropped],
        ).select_boxes(kept[self.box_images])

    def renamed(self, new_names: Mapping[str, str]) -> Dataset:
        """With some classes renamed. Those that end up with one name merge."""
        by_key = {class_key(old): new for old, new in new_names.items()}
        names = [by_key.get(class_key(name), name) for name in self.classes]
        return replace(self, classes=names).with_classes(distinct_classes(names))

    def with_classes(self, classes: Sequence[str]) -> Dataset:
        """Renumbered to `classes`, by name. Boxes of other classes go."""
        index = {class_key(name): position for position, name in enumerate(classes)}
        new_index = np.array([index.get(class_key(name), -1) for name in self.classes], dtype=np.int64)
        own_ids: dict[int, int | str] = {}
        # Where classes merge, the one with most boxes lends its id.
        for old in np.argsort(np.bincount(self.box_classes, minlength=len(self.classes)), kind="stable"):
            own_ids[int(new_index[old])] = self.category_ids[old]
        # A class that the dataset lacks gets an id that it does not use.
        unused = max((own for own in self.category_ids if isinstance(own, int)), default=0) + 1
        ids = [own_ids.get(position, unused + position) for position in range(len(classes))]
        moved = replace(
            self, classes=list(classes), category_ids=ids, box_classes=new_index[self.box_classes]
        )
        return moved.select_boxes(moved.box_classes >= 0)

    def clipped(self) -> Dataset:
        """With corners in order, boxes cut to their images, and those without area dropped and reported."""
        limits = np.tile(np.where(self.sizes > 0, self.sizes, np.inf)[self.box_images, ::-1], 2)
        boxes = np.clip(np.sort(self.boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4), 0, limits)
        sides = boxes[:, 2:] - boxes[:, :2]
        good = (sides > 0).all(1)
        problems = [
            Problem(
                self.files[image], f"dropped the box {box.tolist()}: it is empty or outside the image", False
            )
            for image, box in zip(self.box_images[~good], self.boxes[~good], strict=True)
        ]
        areas = np.where(self.areas > 0, self.areas, sides.prod(1))
        return replace(self, boxes=boxes, areas=areas, problems=self.problems + problems).select_boxes(good)


def boxes_per_image(datasets: Sequence[Dataset]) -> np.ndarray:
    """For each class of datasets that share their classes."""
    return np.sum([[*dataset.box_counts().values()] for dataset in datasets], 0) / sum(map(len, datasets))


class DatasetBuilder:
    """Collects images, classes and boxes in any order.

    Args:
        name: the label file or folder.
        format: such as "COCO".
    """

    def __init__(self, name: str | Path, format: str) -> None:
        self.name = str(name)
        self.format = format
        self.problems: list[Problem] = []
        self._files: list[str] = []
        self._image_ids: list[int | str] = []
        self._sizes: list[tuple[int, int]] = []
        self._classes: list[str] = []
        self._category_ids: list[int | str] = []
        self._class_index: dict[str, int] = {}
        self._boxes = array("d")

    def add_image(self, file: str | Path, height: int = 0, width: int = 0, image_id: Any = None) -> int:
        self._files.append(str(file))
        self._image_ids.append(len(self._files) if image_id is None else image_id)
        self._sizes.append((height, width))
        return len(self._files) - 1

    def add_class(self, name: str, category_id: int | str | None = None, keep_id: bool = False) -> int:
        """The class's index. Earlier spellings of its name share it, and their id unless `keep_id`."""
        key = class_key(name)
        if key not in self._class_index:
            self._class_index[key] = len(self._classes)
            self._classes.append(_tidy(name))
            self._category_ids.append(len(self._classes) if category_id is None else category_id)
        elif keep_id and category_id is not None:
            self._category_ids[self._class_index[key]] = category_id
        return self._class_index[key]

    def add_box(
        self,
        image: int,
        class_index: int,
        corners: Sequence[float],
        crowd: bool = False,
        area: float = 0,
        difficult: bool = False,
    ) -> None:
        x0, y0, x1, y1 = corners
        self._boxes.extend((image, class_index, x0, y0, x1, y1, area, crowd or difficult, difficult))

    def report(self, file: str | Path, message: str, fatal: bool = True) -> None:
        self.problems.append(Problem(str(file), message, fatal))

    def build(self) -> Dataset:
        return self.as_written().clipped()

    def as_written(self) -> Dataset:
        """With the boxes as they were added, even if they are reversed or outside their images."""
        rows = np.frombuffer(self._boxes, dtype=np.float64).reshape(-1, 9)
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        return Dataset(
            name=self.name,
            format=self.format,
            files=self._files,
            image_ids=self._image_ids,
            sizes=np.array(self._sizes, dtype=np.int64).reshape(-1, 2),
            classes=self._classes,
            category_ids=self._category_ids,
            box_images=rows[:, 0].astype(np.int64),
            box_classes=rows[:, 1].astype(np.int64),
            boxes=rows[:, 2:6],
            areas=rows[:, 6],
            crowd=rows[:, 7] > 0,
            difficult=rows[:, 8] > 0,
            problems=self.problems,
        )
