"""A saved model, ready to run on images."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..checkpoint.trained_size import IMAGE_SIZE, trained_size
from ..data.loader import TestView
from ..data.regions import areas
from ..data.scaling import NATIVE, scales
from ..errors import DaodError
from ..modeling import BatchPredictor
from .detections import Detections
from .model import ModelFile
from .seams import merged
from .sources import Picture, Source, pixel_count, pixels_of, snapshot
from .threads import PIXELS_IN_HAND, in_threads
from .tiles import Tiles

Example = dict[str, Any]  # a Detectron2 model's input
LEAST_SIDE = 4  # a thinner image shows no object, and has no detections
_LEAST_TILE_SIDE = 32
_LEAST_PIECE_SCORE = 0.05  # the part of an object that a tile shows may score far lower than the rest
# In sides of a training image: up to the first an image needs no tiles, and from the second it is far larger.
_ONE_TILE = 1.25
_FAR_LARGER = 2


class ShrunkImageWarning(UserWarning):
    """An image is shrunk far more than those that the model was trained on."""


def checked_threshold(threshold: float | None) -> float | None:
    if threshold is None:
        return None
    if not 0 <= threshold <= 1:
        raise DaodError(f"the threshold must be between 0 and 1, not {threshold}")
    return float(threshold)


class Predictor:
    """Finds objects in images: paths, PIL images, or RGB arrays [H, W, 3] of uint8.

    Paths and PIL images are turned by their EXIF tag, and the boxes refer to the turned image.

    Args:
        model: a model file or a checkpoint.
        threshold: the least score, which also replaces the detector's own. By default, the model's.
        overrides: KEY VALUE pairs for the model's config, such as `["MODEL.DEVICE", "cpu"]`.
        tile: whether to detect in overlapping tiles, each as large as the model's training images.
        tile_size: a tile's shorter side in the image's pixels, instead of theirs. It implies `tile`.
    """

    def __init__(
        self,
        model: str | Path,
        threshold: float | None = None,
        overrides: Sequence[Any] = (),
        tile: bool = False,
        tile_size: int | None = None,
    ) -> None:
        threshold = checked_threshold(threshold)
        if tile_size is not None and tile_size < _LEAST_TILE_SIDE:
            raise DaodError(f"--tile-size must be at least {_LEAST_TILE_SIDE} pixels, not {tile_size}")
        file = ModelFile(model)
        self.usual_threshold = file.threshold
        self.threshold = file.threshold if threshold is None else threshold
        self.tile = tile or tile_size is not None
        least_score = min(self.threshold, _LEAST_PIECE_SCORE) if self.tile else self.threshold
        loaded = file.build(overrides, least_score=least_score)
        self.cfg = loaded.cfg
        self.classes = loaded.classes
        self.detector = loaded.detector
        self._view = TestView(self.cfg)
        unscaled = self.cfg.clone()
        unscaled.merge_from_list(["INPUT.MIN_SIZE_TEST", NATIVE])
        self._unscaled_view = TestView(unscaled)
        self._batches = BatchPredictor(self.cfg, self.detector)

        weights = file.weights
        size = trained_size(weights) if tile and not tile_size else weights.records.get(IMAGE_SIZE)
        height, width = size or self._unscaled_size()
        factor = tile_size / min(height, width) if tile_size else 1
        self._usual_size = round(factor * height), round(factor * width)

    def __call__(self, image: Picture) -> Detections:
        """The objects in one image."""
        source = snapshot(image)
        if self.tile:
            return self._detect_in_tiles(source)
        return next(self._detect_whole([self._prepare(source)]))

    def stream(self, images: Iterable[Picture]) -> Iterator[Detections]:
        """Each image's detections in turn. Neighbours of one size share a batch, and memory stays flat."""
        if self.tile:
            return map(self, images)
        return self._detect_whole(in_threads(self._prepare, map(snapshot, images), pixel_count))

    def shrinking_note(self, height: int, width: int) -> str | None:
        """What to tell the user, if an image of this size is shrunk far more than in training."""
        scale = self._scale(height, width)
        factor = self._scale(*self._usual_size) / scale
        if self.tile or min(height, width) < LEAST_SIDE or scale >= 1 or round(factor, 1) < _FAR_LARGER:
            return None
        return (
            f"an image of {width}×{height} is shrunk to {scale:.0%} of its size, far more than in training, "
            "so small objects may be missed; --tile, or tile=True in Python, keeps the trained scale"
        )

    def _unscaled_size(self) -> tuple[int, int]:
        """Of an image that the model would not resize."""
        short = self.cfg.INPUT.MIN_SIZE_TEST or self.cfg.INPUT.MAX_SIZE_TEST
        return short, max(min(2 * short, self.cfg.INPUT.MAX_SIZE_TEST), short)

    def _scale(self, height: int, width: int) -> float:
        sizes = self.cfg.INPUT
        return float(scales(np.array([[height, width]]), sizes.MIN_SIZE_TEST, sizes.MAX_SIZE_TEST)[0])

    def _prepare(self, source: Source) -> Example:
        return self._view(pixels_of(source)) | {"source": source}

    def _detect_whole(self, examples: Iterable[Example]) -> Iterator[Detections]:
        for batch in _batched(examples, self.cfg.TEST.IMS_PER_BATCH):
            for example, rows in zip(batch, self._rows(batch), strict=True):
                if note := self.shrinking_note(example["height"], example["width"]):
                    warnings.warn(note, ShrunkImageWarning, stacklevel=1)
                yield self._detections(rows, example["source"])

    def _detect_in_tiles(self, source: Source) -> Detections:
        pixels = pixels_of(source)
        size = pixels.shape[0], pixels.shape[1]
        if min(size) < LEAST_SIDE or (np.sort(size) <= _ONE_TILE * np.sort(self._usual_size)).all():
            return self._detections(self._rows([self._view(pixels)])[0], source)
        tiles = Tiles.covering(size, self._usual_size)
        scale = self._scale(*self._usual_size)

        def prepare(tile: int) -> Example:
            x0, y0, x1, y1 = tiles.regions[tile].tolist()
            example = self._unscaled_view(tiles.picture(pixels, tile, scale))
            return example | {"height": y1 - y0, "width": x1 - x0}

        numbers = tqdm(range(len(tiles.regions)), "Tiles", leave=False, unit="tile", delay=10)
        examples = in_threads(prepare, numbers, lambda tile: int(areas(tiles.regions[tile])))
        found = []
        for batch in _batched(examples, self.cfg.TEST.IMS_PER_BATCH):
            found += self._rows(batch)
        for rows, region in zip(found, tiles.regions, strict=True):
            rows[:, :4] += np.tile(region[:2], 2)
        return self._detections(merged(tiles, found, self.threshold), source)

    def _rows(self, batch: list[Example]) -> list[np.ndarray]:
        """Each image's detections [n, 6]: a box, a score and a class."""
        results = []
        for output in self._batches(batch):
            found = output["instances"]
            columns = (found.pred_boxes.tensor, found.scores.float(), found.pred_classes.float())
            rows = np.column_stack([column.numpy() for column in columns])
            results.append(rows if min(found.image_size) >= LEAST_SIDE else rows[:0])
        return results

    def _detections(self, rows: np.ndarray, source: Source) -> Detections:
        rows = rows.astype(np.float32)
        rows = rows[rows[:, 4] >= self.threshold]
        classes = rows[:, 5].astype(np.int64)
        names = [self.classes[index] for index in classes]
        return Detections(rows[:, :4].copy(), rows[:, 4].copy(), classes, names, source)


def _batched(examples: Iterable[Example], limit: int) -> Iterator[list[Example]]:
    """Neighbours of one size. A batch of very large images ends early, since their pixels stay in memory."""
    batch: list[Example] = []
    for example in examples:
        if batch and example["image"].shape != batch[0]["image"].shape:
            yield batch
            batch = []
        batch.append(example)
        if len(batch) == limit or sum(own["height"] * own["width"] for own in batch) > 2 * PIXELS_IN_HAND:
            yield batch
            batch = []
    if batch:
        yield batch
