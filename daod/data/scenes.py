"""An image with its boxes, and the changes of geometry that training views are made by."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from ..structures import Batch, Labels
from .dataset import Dataset
from .origins import Origin
from .regions import areas, clipped

IGNORED = -1  # as a class
LIKELY = 0.5  # the score from which a model's label is taken for an object
_LEAST_VISIBLE = 0.3  # of a box's area. What is cut further is ignored
_LEAST_AREA = 25  # in a view's pixels
_MOST_HIDDEN = 0.6  # of a box's area, by a pasted neighbour
_MOST_NEIGHBOURS = 3  # on each side


@dataclass(frozen=True)
class Scene:
    """An image with its boxes.

    Args:
        pixels: [H, W, 3] uint8 RGB.
        boxes: [n, 4]: x0, y0, x1, y1.
        classes: [n], with `IGNORED` for regions that are not trained on.
        scores: [n], the probability that each box is real.
        origin: None once other images' objects have been pasted in.
    """

    pixels: np.ndarray
    boxes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    origin: Origin | None = None

    @staticmethod
    def read(dataset: Dataset, image: int) -> "Scene":
        rows = dataset.box_rows(image)
        classes = np.where(dataset.crowd[rows], IGNORED, dataset.box_classes[rows])
        origin = Origin(dataset.files[image], np.append([0.0, 0.0], dataset.sizes[image, ::-1]))
        return Scene(dataset.pixels(image), dataset.boxes[rows], classes, dataset.scores_of(rows), origin)

    @property
    def extent(self) -> np.ndarray:
        """Width and height."""
        return np.array([self.pixels.shape[1], self.pixels.shape[0]])

    def resampled(self, region: np.ndarray, extent: np.ndarray) -> "Scene":
        """The `region` [4] at a width and height of `extent`. Boxes are not clipped."""
        region = region.clip(0, np.tile(self.extent, 2))
        picture = Image.fromarray(self.pixels).resize(
            tuple(extent.tolist()), Image.Resampling.BILINEAR, tuple(region.tolist())
        )
        factors = np.tile(extent / (region[2:] - region[:2]), 2)
        origin = self.origin and self.origin.resampled(region[:2], factors)
        boxes = (self.boxes - np.tile(region[:2], 2)) * factors
        return replace(self, pixels=np.array(picture), boxes=boxes, origin=origin)

    def as_batch(self, rng: np.random.Generator) -> Batch:
        """The pixels alone, for the augmentations that work on batches."""
        images = torch.from_numpy(self.pixels).permute(2, 0, 1)[None]
        keys = torch.tensor([rng.integers(2**31)], dtype=torch.int32)
        return Batch(images, torch.tensor([self.pixels.shape[:2]]), keys, Labels.empty(1, images.device))

    def with_pixels_of(self, batch: Batch) -> "Scene":
        return replace(self, pixels=batch.student_view[0].permute(1, 2, 0).contiguous().numpy())

    def tiled(self, side: int) -> "Scene":
        """Repeated until it fills a square. A box that is mostly cut off, or tiny, becomes one to ignore."""
        across, down = (math.ceil(side / length) for length in self.extent)
        corners = np.array([(column, row) for row in range(down) for column in range(across)]) * self.extent
        inside = self.boxes.clip(0, np.tile(self.extent, 2))
        boxes = (inside + np.tile(corners, 2)[:, None]).clip(0, side)  # [tiles, n, 4]
        shown = areas(boxes)
        is_whole = (shown >= _LEAST_VISIBLE * areas(self.boxes)) & (shown >= _LEAST_AREA)
        classes = np.where(is_whole, self.classes, IGNORED)
        pixels = np.tile(self.pixels, (down, across, 1))[:side, :side]
        kept = (shown > 0) & (is_whole | (self.scores >= LIKELY))
        scores = np.broadcast_to(self.scores, kept.shape)
        return Scene(pixels, boxes[kept], classes[kept], scores[kept], self.origin)

    def flipped(self, direction: str) -> "Scene":
        """`direction` is "horizontal" or "vertical"."""
        axis = 0 if direction == "horizontal" else 1
        boxes = self.boxes.copy()
        boxes[:, [axis, axis + 2]] = self.extent[axis] - self.boxes[:, [axis + 2, axis]]
        origin = self.origin and self.origin.flipped(axis, self.extent[axis])
        return replace(self, pixels=np.flip(self.pixels, 1 - axis).copy(), boxes=boxes, origin=origin)


Donor = tuple[Scene, np.ndarray, int]  # a scene, and the box and class of one of its objects


def with_neighbours(
    scene: Scene, anchor: np.ndarray, draw_donor: Callable[[], Donor], rng: np.random.Generator
) -> Scene:
    """The scene with a row of other images' objects, which hide each other in part, beside the box `anchor`.

    A source whose objects stand alone would otherwise teach a detector to take a crowd for one object.
    """
    for direction in (-1, 1):
        last = anchor
        for _ in range(rng.integers(_MOST_NEIGHBOURS + 1)):
            donor, box, kind = draw_donor()
            place = _place_beside(last, box, direction, rng)
            is_sharp_enough = box[3] - box[1] >= 0.6 * (place[3] - place[1])
            if is_sharp_enough and _has_room(scene, place):
                scene = _pasted(scene, donor.resampled(box, place[2:] - place[:2]).pixels, place, kind)
                last = place
    return scene


def _place_beside(last: np.ndarray, box: np.ndarray, direction: int, rng: np.random.Generator) -> np.ndarray:
    """[4] int: a box shaped like `box` and about as tall as `last`, which it overlaps by up to half."""
    height = (last[3] - last[1]) * rng.uniform(0.7, 1.3)
    width = height * (box[2] - box[0]) / (box[3] - box[1])
    overlap = rng.uniform(0, 0.5) * min(width, last[2] - last[0])
    left = last[2] - overlap if direction > 0 else last[0] + overlap - width
    top = last[1] + 0.1 * height * rng.normal()
    return np.round([left, top, left + width, top + height]).astype(int)


def _has_room(scene: Scene, place: np.ndarray) -> bool:
    if (place[2:] - place[:2]).min() < 3 or (place[:2] < 0).any() or (place[2:] > scene.extent).any():
        return False
    return bool((areas(clipped(scene.boxes, place)) <= _MOST_HIDDEN * areas(scene.boxes)).all())


def _pasted(scene: Scene, patch: np.ndarray, place: np.ndarray, kind: int) -> Scene:
    """The patch fades out towards its corners, which are mostly background."""
    down, across = (np.linspace(-1, 1, length + 2)[1:-1] ** 4 for length in patch.shape[:2])
    opacity = (4 * (1.1 - down[:, None] - across)).clip(0, 1)[..., None]
    x0, y0, x1, y1 = place
    pixels = scene.pixels.copy()
    pixels[y0:y1, x0:x1] = opacity * patch + (1 - opacity) * pixels[y0:y1, x0:x1]
    boxes = np.vstack([scene.boxes, place])
    return Scene(pixels, boxes, np.append(scene.classes, kind), np.append(scene.scores, 1.0))
