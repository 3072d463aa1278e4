"""Writing the images most worth labelling, with a model's boxes to correct."""

import os
import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..checkpoint.weight_files import own_weights
from ..data import Dataset, open_dataset
from ..data.checks import evenly_spaced, fully_checked
from ..data.fingerprints import image_fingerprints
from ..data.images import is_shown_as_read
from ..data.overlap import LABELLED
from ..data.readers.files import suffix
from ..data.readers.own_files import LABEL_STUDIO, MANIFEST, PREDICTIONS, SUGGESTED
from ..data.readers.spelling import plain_stem
from ..errors import DaodError, some_of
from . import label_studio
from .coco_writer import CocoWriter
from .detections import Detections
from .model import ModelFile
from .output import is_litter, staged
from .picking import choose_images
from .predictor import checked_threshold

_LEAST_CANDIDATES = 500
_CANDIDATES_PER_IMAGE = 5
_LEAST_SCORE = 0.05  # lower ones add next to no uncertainty
_JPEG_QUALITY = 95


@dataclass(frozen=True)
class Suggestion:
    """The images to label, best first.

    Attributes:
        files: the images in the target.
        copies: their copies in the output folder.
        predictions: the COCO file with the model's boxes on the copies.
        boxes, classes: the number of those boxes, and the model's class names.
        compared: how many of the target's images they were chosen from.
        notes: on images that were left out.
    """

    files: list[Path]
    copies: list[Path]
    predictions: Path
    boxes: int
    classes: list[str]
    compared: int
    notes: list[str]


def suggest(
    model: str | Path,
    target: str | Path,
    count: int,
    output: str | Path,
    threshold: float | None = None,
    candidates: int | None = None,
    overrides: Sequence[Any] = (),
) -> Suggestion:
    """Pick images that the model is unsure of and that are unlike each other, and write them for labelling.

    Args:
        model: a model file or a checkpoint.
        target: images or videos, as `adapt` takes them. Labels are not read.
        count: how many images to pick.
        output: the folder for predictions.json, images/ and label_studio/.
        threshold: the least score of the boxes that are written. By default, the model's.
        candidates: how many evenly spaced images to compare. By default 500, or five times `count`.
        overrides: KEY VALUE pairs for the model's config.
    """
    if not isinstance(count, int | np.integer) or count < 1:
        raise DaodError(f"--count must be a whole number from 1, not {count!r}")
    if candidates is None:
        candidates = max(_LEAST_CANDIDATES, _CANDIDATES_PER_IMAGE * count)
    if candidates < count:
        raise DaodError(f"--candidates ({candidates}) must be at least --count ({count})")
    threshold = checked_threshold(threshold)
    output = Path(output).expanduser().resolve()
    file = ModelFile(model)
    if threshold is None:
        threshold = file.threshold
    loaded = file.build(overrides, least_score=min(threshold, _LEAST_SCORE))
    labelled = np.asarray(own_weights(str(model), file.content).records.get(LABELLED, []))
    pool, notes = _pool(open_dataset(os.fspath(target), labels=False), count, candidates, labelled)
    _require_free(output, pool)

    with staged(output, (SUGGESTED, LABEL_STUDIO)) as folder:
        chosen, rows = choose_images(loaded.cfg, loaded.detector, pool, count, file.threshold)
        rows = rows[rows[:, 2] >= threshold]
        found = [_detections(rows, pool, image, loaded.classes) for image in chosen]
        names = _copy_images(pool, chosen, folder / SUGGESTED)
        tasks = []
        with closing(CocoWriter(folder / PREDICTIONS, loaded.classes, output / SUGGESTED)) as coco:
            for name, (height, width), own in zip(names, pool.sizes[chosen].tolist(), found, strict=True):
                coco.add(name, height, width, own)
                tasks.append(label_studio.task(f"{SUGGESTED}/{name}", height, width, own))
            label_studio.save_project(tasks, loaded.classes, folder / LABEL_STUDIO)
            coco.save()
    return Suggestion(
        files=[Path(pool.files[image]) for image in chosen],
        copies=[output / SUGGESTED / name for name in names],
        predictions=output / PREDICTIONS,
        boxes=coco.annotations.count,
        classes=loaded.classes,
        compared=len(pool),
        notes=notes,
    )


def _pool(target: Dataset, count: int, candidates: int, labelled: np.ndarray) -> tuple[Dataset, list[str]]:
    """The images to compare, and notes on those left out. `labelled` holds fingerprints."""
    if fatal := [problem for problem in target.problems if problem.fatal]:
        raise DaodError(f"{target.name} has {len(fatal)} problem(s): {some_of(fatal, 2)}")
    if len(target) < count:
        raise DaodError(f"--count is {count}, but {target.name} has only {len(target)} image(s)")
    notes = [str(problem) for problem in target.problems]
    if len(target) > candidates:
        notes.append(f"compared {candidates} of the {len(target)} images; --candidates takes more")

    pool = fully_checked(evenly_spaced(target, candidates))
    if broken := [problem for problem in pool.problems if problem.fatal]:
        pool = pool.select_images(set(pool.files) - {problem.file for problem in broken})
        notes.append(f"left out {len(broken)} image(s) that cannot be read: {some_of(broken, 2)}")
        if len(pool) < count:
            raise DaodError(f"--count is {count}, but only {len(pool)} image(s) remain; {notes[-1]}")

    new = set(compress(pool.files, ~np.isin(image_fingerprints(pool.files), labelled)))
    if len(new) < count:
        notes.append(f"the model was trained on labels of all but {len(new)} of these images")
        return pool, notes
    if len(new) < len(pool):
        notes.append(f"left out {len(pool) - len(new)} image(s) whose labels the model was trained on")
    return pool.select_images(new), notes


def _require_free(output: Path, pool: Dataset) -> None:
    """Earlier suggestions may be replaced, unless something still needs them."""
    images = output / SUGGESTED
    if any(Path(file).resolve().is_relative_to(images) for file in pool.files):
        raise DaodError(f"the target's images in {images} would be written over: choose another --output")
    if not (images / MANIFEST).exists():
        return
    own = (PREDICTIONS, SUGGESTED, LABEL_STUDIO)
    others = sorted(path.name for path in output.glob("[!.]*") if path.name not in own)
    if others := [name for name in others if not is_litter(name)]:
        raise DaodError(
            f"{output} holds {some_of(others)}, which may be labels of the images that were suggested "
            "there before: choose another --output"
        )


def _detections(rows: np.ndarray, pool: Dataset, image: int, classes: Sequence[str]) -> Detections:
    rows = rows[rows[:, 0] == image]
    indices = rows[:, 1].astype(np.int64)
    return Detections(
        rows[:, 3:], rows[:, 2], indices, [classes[index] for index in indices], pool.files[image]
    )


def _copy_images(pool: Dataset, chosen: Sequence[int], folder: Path) -> list[str]:
    """Returns the copies' names. A labelling tool then shows the very pixels that the boxes are about."""
    folder.mkdir()
    names = []
    for image, stem in zip(chosen, _distinct_stems([pool.files[image] for image in chosen]), strict=True):
        file = pool.files[image]
        if is_shown_as_read(file):
            names.append(stem + Path(file).suffix)
            shutil.copyfile(file, folder / names[-1])
        else:
            names.append(stem + (Path(file).suffix if suffix(file) in (".jpg", ".jpeg") else ".png"))
            Image.fromarray(pool.pixels(image)).save(folder / names[-1], quality=_JPEG_QUALITY)
    return names


def _distinct_stems(files: Sequence[str]) -> list[str]:
    """Labelling tools drop folders, so a name that is taken gets a number."""
    own = {plain_stem(file) for file in files}
    taken = set()
    stems = []
    for file in files:
        stem = Path(file).stem
        number = 1
        while plain_stem(stem) in taken or (number > 1 and plain_stem(stem) in own):
            number += 1
            stem = f"{Path(file).stem}-{number}"
        taken.add(plain_stem(stem))
        stems.append(stem)
    return stems
