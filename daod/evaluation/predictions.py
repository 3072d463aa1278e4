"""Files of predictions, fitted to a test set. Whatever would make their score wrong is an error."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data import Dataset
from ..data.dataset import class_key, distinct_classes
from ..data.readers.coco import id_key
from ..data.readers.conventions import CORNER_AND_SIZE, convention_problem
from ..data.readers.files import expecting, path_parts, read_json
from ..errors import DaodError, some_of
from .limits import COCO_LIMIT

_LOW_THRESHOLD = 0.1  # boxes under this score add little to AP


class Predictions:
    """A predictions.json of `daod predict`, or a COCO results list.

    The first names its images and classes, and is fitted to a test set by those names. The second has only
    ids, which must be the test set's own.

    Args:
        path: the JSON file.

    Attributes:
        classes: the names of the detector's classes; None for a results list.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        content = read_json(path)
        self.classes: list[str] | None = None
        with expecting("predictions", path):
            if isinstance(content, list):
                self._entries = content
            elif isinstance(content, dict) and {"images", "categories", "annotations"} <= content.keys():
                self._entries = content["annotations"]
                self._images = content["images"]
                self._categories = content["categories"]
                self._image_folder = (content.get("info") or {}).get("image_folder")
                self.classes = distinct_classes(str(category["name"]) for category in self._categories)
            else:
                raise DaodError(
                    f"{path}: neither a predictions.json of `daod predict` nor a COCO results list"
                )

    def fitted_to(self, dataset: Dataset) -> tuple[np.ndarray, dict[str, str]]:
        """The detections [n, 7] as `score_detections` takes them, and facts for the result's protocol."""
        with expecting("predictions", self.path):
            if self.classes is None:
                self._require_unambiguous_ids(dataset)
                images = self._positions("image", dataset.image_ids, range(len(dataset)))
                classes = self._positions("category", dataset.category_ids, range(len(dataset.classes)))
            else:
                images = self._images_by_name(dataset)
                classes = self._classes_by_name(dataset)
            columns = [
                self._column("image_id", images, dataset),
                self._column("category_id", classes, dataset),
                self._scores(),
                self._boxes(),
            ]
        detections = np.column_stack(columns)
        detections = detections[(detections[:, :2] >= 0).all(1)]
        detections[:, 5:] += detections[:, 3:5]
        self._require_pixels(detections, dataset)
        return detections, self._facts(detections, dataset)

    def _positions(self, kind: str, ids: Sequence[Any], positions: Sequence[int]) -> dict[str, int]:
        keys = [id_key(own) for own in ids]
        if repeated := [key for key, count in Counter(keys).items() if count > 1]:
            raise DaodError(f"{self.path}: the {kind} id {some_of(repeated)} has more than one meaning")
        return dict(zip(keys, positions, strict=True))

    def _require_unambiguous_ids(self, dataset: Dataset) -> None:
        """Where a format has no ids, daod counts the images from 1, and other tools take their names."""
        if list(dataset.image_ids) != list(range(1, len(dataset) + 1)) or dataset.format == "COCO":
            return
        stems = [Path(file).stem.lstrip("0") or "0" for file in dataset.files]
        by_name = {stem: str(number) for number, stem in enumerate(stems, 1)}
        used = {id_key(entry["image_id"]) for entry in self._entries}
        if used <= by_name.keys() and any(by_name[key] != key for key in used):
            raise DaodError(
                f"{self.path}: {dataset.name} has no image ids, and these could be the images' names or "
                "their positions; give a COCO file with 'images' and 'categories', as `daod predict` writes"
            )

    def _images_by_name(self, dataset: Dataset) -> dict[str, int]:
        """For each of the file's image ids, its position in the dataset, or -1."""
        files = [str(Path(self._image_folder or "", entry["file_name"])) for entry in self._images]
        positions = [-1] * len(files)
        missing = []
        for image, candidates in enumerate(_namesakes(dataset.files, files)):
            file = dataset.files[image]
            if not candidates:
                missing.append(file)
                continue
            if len(candidates) > 1:
                names = some_of([files[candidate] for candidate in candidates])
                raise DaodError(f"{self.path}: {file} could be any of {names}")
            (match,) = candidates
            if positions[match] >= 0:
                raise DaodError(
                    f"{self.path}: {files[match]} could be {dataset.files[positions[match]]} or {file}"
                )
            positions[match] = image
            self._require_same_image(self._images[match], files[match], dataset, image)
        if missing:
            raise DaodError(
                f"{self.path} lacks {len(missing)} of the {len(dataset)} images of {dataset.name}: "
                f"{some_of(missing)}"
            )
        return self._positions("image", [entry["id"] for entry in self._images], positions)

    def _require_same_image(
        self, entry: dict[str, Any], predicted: str, dataset: Dataset, image: int
    ) -> None:
        file = dataset.files[image]
        height, width = dataset.sizes[image].tolist()
        size = (float(entry.get("width") or width), float(entry.get("height") or height))
        if size != (width, height):
            raise DaodError(
                f"{self.path}: {entry['file_name']} was {size[0]:g} × {size[1]:g} pixels, "
                f"but {file} is {width} × {height}"
            )
        still_there = self._image_folder and Path(predicted).is_file()
        if still_there and not (
            Path(predicted).samefile(file) or filecmp.cmp(predicted, file, shallow=False)
        ):
            raise DaodError(
                f"{self.path} is about {predicted}, which differs from {file}; if the labels suit both, "
                f"name the images too: LABELS::{self._image_folder}"
            )

    def _classes_by_name(self, dataset: Dataset) -> dict[str, int]:
        """For each of the file's category ids, its position in the dataset's classes, or -1."""
        index = {class_key(name): position for position, name in enumerate(dataset.classes)}
        positions = [index.get(class_key(str(category["name"])), -1) for category in self._categories]
        return self._positions("category", [category["id"] for category in self._categories], positions)

    def _column(self, field: str, positions: dict[str, int], dataset: Dataset) -> np.ndarray:
        keys = [id_key(entry[field]) for entry in self._entries]
        if unknown := sorted(set(keys) - positions.keys()):
            owner = dataset.name if self.classes is None else "the file"
            raise DaodError(
                f"{self.path}: unknown {field} {some_of(unknown)}; "
                f"those of {owner} are {some_of(list(positions), 10)}"
            )
        return np.array([positions[key] for key in keys], dtype=np.float64)

    def _scores(self) -> np.ndarray:
        """[n]"""
        if unscored := sum(entry.get("score") is None for entry in self._entries):
            raise DaodError(
                f"{self.path}: {unscored} of {len(self._entries)} boxes have no score, which AP needs; "
                "give the predictions first and the labels second"
            )
        scores = np.array([float(entry["score"]) for entry in self._entries])
        if not np.isfinite(scores).all():
            raise DaodError(f"{self.path}: a score is not a finite number")
        return scores

    def _boxes(self) -> np.ndarray:
        """[n, 4]: x, y, width, height."""
        for entry in self._entries:
            if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
                raise DaodError(f"{self.path}: a bbox needs four numbers, not {entry['bbox']!r}")
        boxes = np.array([entry["bbox"] for entry in self._entries], dtype=np.float64).reshape(-1, 4)
        broken = ~np.isfinite(boxes).all(1) | (boxes[:, 2:] < 0).any(1)
        if broken.any():
            raise DaodError(f"{self.path}: the bbox {boxes[broken][0].tolist()} is not x, y, width, height")
        return boxes

    def _require_pixels(self, detections: np.ndarray, dataset: Dataset) -> None:
        """Boxes in another convention would give a score near 0, and no other sign."""
        as_labels = replace(
            dataset,
            name=str(self.path),
            format="COCO",
            box_images=detections[:, 0].astype(int),
            boxes=detections[:, 3:],
            areas=np.zeros(len(detections)),
        )
        if problem := convention_problem(as_labels, CORNER_AND_SIZE):
            raise DaodError(str(problem))

    def _facts(self, detections: np.ndarray, dataset: Dataset) -> dict[str, str]:
        counts = np.bincount(detections[:, 0].astype(int), minlength=len(dataset))
        facts = {}
        if self.classes is not None and len(self._images) > len(dataset):
            facts["predicted images left out"] = f"{len(self._images) - len(dataset)}, which have no labels"
        if not counts.all():
            facts["images without a detection"] = str((counts == 0).sum())
        if len(detections) and (lowest := detections[:, 2].min()) > _LOW_THRESHOLD:
            facts["lowest score"] = (
                f"{lowest:.2f}; if a threshold cut off the rest, AP is too low: "
                "score the model itself, or predict with --threshold 0.02"
            )
        objects = np.bincount(dataset.box_images[~dataset.crowd], minlength=len(dataset))
        cut_short = (counts == counts.max()) & (counts < objects)
        if counts.max() >= COCO_LIMIT and cut_short.any():
            facts["boxes detected per image"] = (
                f"at most {counts.max()}, fewer than the objects in {cut_short.sum()} image(s): "
                "score the model itself, which raises its limits"
            )
        return facts


def _namesakes(files: Sequence[str], others: Sequence[str]) -> list[list[int]]:
    """For each file, the positions of the others with its very path or else the longest end of it."""
    by_path = defaultdict(list)
    by_ending = defaultdict(list)
    for position, other in enumerate(others):
        by_path[other].append(position)
        for ending in _endings(other):
            by_ending[ending].append(position)
    found = []
    for file in files:
        path = str(Path(file).absolute())
        by_name = (by_ending[ending] for ending in _endings(path) if ending in by_ending)
        found.append(by_path.get(path) or next(by_name, []))
    return found


def _endings(path: str) -> list[tuple[str, ...]]:
    """Longest first."""
    parts = path_parts(path)
    return [tuple(parts[start:]) for start in range(len(parts))]
