"""Telling when a dataset's numbers follow another convention than its format's.

Such boxes often look valid one by one, so the evidence is drawn from all of them.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...errors import DaodError
from ..dataset import Dataset, DatasetBuilder, Problem
from ..images import image_size

_MEASURED_IMAGES = 300  # where the labels state no sizes
_SLACK = 0.01  # of the image's side, for rounding
_ENOUGH_OUTSIDE = 3  # boxes over the edge; fewer may be slips
_FAR_OUTSIDE = 0.1  # of the image's side: one such box is enough if all fit as corners
_MANY = 10  # boxes with a fault that a few may have by chance, such as being drawn backwards


class Convention(NamedTuple):
    """A meaning of a box's four numbers.

    Args:
        name: for messages.
        matrix: [4, 4], such that numbers @ matrix gives x0, y0, x1, y1.
    """

    name: str
    matrix: np.ndarray


def _convention(name: str, corners: Callable[..., Sequence[float]]) -> Convention:
    return Convention(name, np.array([corners(*unit) for unit in np.eye(4)]))


def centred_corners(x: float, y: float, width: float, height: float) -> tuple[float, ...]:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


CORNERS = _convention("two corners (x0, y0, x1, y1)", lambda x0, y0, x1, y1: (x0, y0, x1, y1))
CORNER_AND_SIZE = _convention(
    "the top left corner, width and height", lambda x, y, w, h: (x, y, x + w, y + h)
)
CENTRE_AND_SIZE = _convention("the centre, width and height", centred_corners)
_CONVENTIONS = (
    CORNERS,
    CORNER_AND_SIZE,
    CENTRE_AND_SIZE,
    _convention("two corners with y first (y0, x0, y1, x1)", lambda y0, x0, y1, x1: (x0, y0, x1, y1)),
    _convention("both x and then both y (x0, x1, y0, y1)", lambda x0, x1, y0, y1: (x0, y0, x1, y1)),
)


def enclosing_corners(xs: Sequence[float], ys: Sequence[float]) -> tuple[float, ...]:
    return min(xs), min(ys), max(xs), max(ys)


def rotated_corners(corners: Sequence[float], radians: float) -> tuple[float, ...]:
    """The upright box around a box that is turned about its centre."""
    x0, y0, x1, y1 = corners
    width = abs(x1 - x0)
    height = abs(y1 - y0)
    cos = abs(math.cos(radians))
    sin = abs(math.sin(radians))
    return centred_corners(
        (x0 + x1) / 2, (y0 + y1) / 2, width * cos + height * sin, width * sin + height * cos
    )


def checked(builder: DatasetBuilder, stated: Convention) -> Dataset:
    """The builder's dataset, with an error if its boxes are not pixels in the `stated` convention."""
    dataset = builder.as_written()
    if problem := convention_problem(dataset, stated):
        builder.problems.append(problem)
    return dataset.clipped()


def convention_problem(dataset: Dataset, stated: Convention, in_shares: bool = False) -> Problem | None:
    """`dataset` has its boxes as written: in pixels, or else `in_shares` of their images."""
    if not len(dataset.boxes):
        return None
    if in_shares:
        sides = np.ones((len(dataset.boxes), 2))
    elif problem := _shares_problem(dataset, stated):
        return problem
    else:
        sides = _sizes(dataset)[dataset.box_images, ::-1]
    known = (sides > 0).all(1)
    if not known.any():
        return None
    boxes = dataset.boxes[known]
    limits = np.tile(sides[known], 2)
    finding = (
        _in_percent(_numbers(boxes, stated), limits)
        or _in_another_order(boxes, limits, stated)
        or _areas_of_corners(boxes, dataset.areas[known], stated)
        or _mostly_outside(boxes, limits)
    )
    if not finding:
        return None
    unit = "as shares of the image" if in_shares else "in pixels"
    return Problem(dataset.name, f"{finding}; {dataset.format} boxes must be {stated.name}, {unit}")


def _sizes(dataset: Dataset) -> np.ndarray:
    """[I, 2]: those stated, and some measured."""
    sizes = dataset.sizes.copy()
    unknown = np.intersect1d(np.flatnonzero((sizes <= 0).any(1)), dataset.box_images)
    for image in unknown[:: max(len(unknown) // _MEASURED_IMAGES, 1)]:
        with contextlib.suppress(DaodError):  # the check of the images reports it
            sizes[image] = image_size(dataset.files[image])
    return sizes


def _numbers(boxes: np.ndarray, stated: Convention) -> np.ndarray:
    """[n, 4], as the file has them."""
    return boxes @ np.linalg.inv(stated.matrix)


def _has_fractions(values: np.ndarray) -> np.ndarray:
    return (np.abs(values - values.round()) > 1e-6).any(1)


def _shares_problem(dataset: Dataset, stated: Convention) -> Problem | None:
    """Image by image, because a merged dataset may have only some in shares."""
    numbers = _numbers(dataset.boxes, stated)
    small = (np.abs(numbers) <= 1.05).all(1)
    suspect = small & _has_fractions(numbers) & (dataset.boxes[:, 2:] != dataset.boxes[:, :2]).all(1)
    images = np.setdiff1d(dataset.box_images[suspect], dataset.box_images[~small])
    if not len(images):
        return None
    example = numbers[suspect & (dataset.box_images == images[0])][0].round(4).tolist()
    return Problem(
        dataset.name,
        f"the boxes of {len(images)} image(s) look like shares of the image, not pixels, "
        f"such as {example} in {dataset.files[images[0]]}; multiply them by the width and height",
    )


def _in_percent(numbers: np.ndarray, limits: np.ndarray) -> str | None:
    """Many different boxes in far larger images, whose numbers come near 100 and never pass it."""
    if not 60 <= numbers.max() <= 101 or np.median(limits, axis=0).min() < 200:
        return None
    distinct = np.unique(numbers, axis=0)
    if len(distinct) < 12 and _has_fractions(distinct).sum() < 4:
        return None
    return "no number of a box is over 100, so these look like percent of the image, not pixels"


def _overhang(boxes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """[n]: how far each box reaches out of its image, as a share of the image's side."""
    shares = boxes / limits
    return np.maximum(-shares, shares - 1).max(1)


def _reversed(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] < boxes[:, :2]).any(1)


def _in_another_order(boxes: np.ndarray, limits: np.ndarray, stated: Convention) -> str | None:
    """Boxes that don't fit their images as stated, but all fit when they are read another way."""
    overhang = _overhang(boxes, limits)
    slack = np.where(limits[:, 0] > 1, np.maximum(_SLACK, 1 / limits.min(1)), _SLACK)  # at least a pixel
    outside = overhang > slack
    if outside.sum() >= _ENOUGH_OUTSIDE or _reversed(boxes).sum() >= _MANY:
        candidates: Sequence[Convention] = _CONVENTIONS
    elif overhang.max() > _FAR_OUTSIDE:
        candidates = [CORNERS]
    else:
        return None
    numbers = _numbers(boxes, stated)
    fitting = []
    for other in candidates:
        reread = numbers @ other.matrix
        fit = (_overhang(reread, limits) <= slack) & ~_reversed(reread)
        if other is not stated and fit.mean() >= 0.999:
            fitting.append(other.name)
    if not fitting:
        return None
    wrong = outside | _reversed(boxes)
    return (
        f"{wrong.sum()} of {len(boxes)} boxes leave their image or are reversed, such as "
        f"{numbers[wrong][0].round(4).tolist()}, but all fit if read as {', or as '.join(fitting)}"
    )


def _areas_of_corners(boxes: np.ndarray, areas: np.ndarray, stated: Convention) -> str | None:
    numbers = _numbers(boxes, stated)
    as_corners = np.isclose((numbers[:, 2:] - numbers[:, :2]).prod(1), areas, rtol=1e-3) & (areas > 0)
    as_stated = np.isclose((boxes[:, 2:] - boxes[:, :2]).prod(1), areas, rtol=1e-3)
    if as_corners.all() and not as_stated.all() and not _reversed(numbers).any():
        return f"each box has the area that it would have if read as {CORNERS.name}"
    return None


def _mostly_outside(boxes: np.ndarray, limits: np.ndarray) -> str | None:
    outside = (np.minimum(boxes[:, :2], boxes[:, 2:]) >= limits[:, :2]).any(1)
    if outside.sum() < _ENOUGH_OUTSIDE or outside.mean() < 0.25:
        outside = _overhang(boxes, limits) > _FAR_OUTSIDE
        if outside.sum() < _MANY or outside.mean() < 0.5:
            return None
    return (
        f"{outside.sum()} of {len(boxes)} boxes reach far outside their image, "
        "so they seem to be in other units or for larger images"
    )
