"""A saved model, ready to run on images."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..data.images import read_image, to_rgb
from ..data.loader import TestView
from ..errors import DaodError
from ..modeling import BatchPredictor
from .detections import Detections
from .model import ModelFile
from .threads import in_threads

Picture = str | Path | np.ndarray | Image.Image
LEAST_SIDE = 4  # a thinner image shows no object, and has no detections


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
    """

    def __init__(
        self, model: str | Path, threshold: float | None = None, overrides: Sequence[Any] = ()
    ) -> None:
        threshold = checked_threshold(threshold)
        file = ModelFile(model)
        self.usual_threshold = file.threshold
        self.threshold = file.threshold if threshold is None else threshold
        loaded = file.build(overrides, least_score=self.threshold)
        self.cfg = loaded.cfg
        self.classes = loaded.classes
        self.detector = loaded.detector
        self._view = TestView(self.cfg)
        self._batches = BatchPredictor(self.cfg, self.detector)

    def __call__(self, image: Picture) -> Detections:
        return self._detect([self._prepare(_snapshot(image))])[0]

    def stream(self, images: Iterable[Picture]) -> Iterator[Detections]:
        """Each image's detections in turn. Neighbours of one size share a batch, and memory stays flat."""
        prepared = in_threads(self._prepare, map(_snapshot, images))
        for _, alike in itertools.groupby(prepared, key=lambda example: example["image"].shape):
            while batch := list(itertools.islice(alike, self.cfg.TEST.IMS_PER_BATCH)):
                yield from self._detect(batch)

    def _prepare(self, image: str | np.ndarray) -> dict[str, Any]:
        return self._view(read_image(image) if isinstance(image, str) else image)

    def _detect(self, batch: list[dict[str, Any]]) -> list[Detections]:
        outputs = self._batches(batch)
        return [self._detections(output["instances"]) for output in outputs]

    def _detections(self, instances: Any) -> Detections:
        is_wide_enough = min(instances.image_size) >= LEAST_SIDE
        kept = instances[(instances.scores >= self.threshold) & is_wide_enough]
        classes = kept.pred_classes.numpy()
        names = [self.classes[index] for index in classes]
        return Detections(kept.pred_boxes.tensor.numpy(), kept.scores.float().numpy(), classes, names)


def _snapshot(image: Picture) -> str | np.ndarray:
    """A path, or a copy of the pixels: a camera or an animation may reuse its image for the next frame."""
    if isinstance(image, str | Path):
        return str(image)
    if isinstance(image, Image.Image):
        image = to_rgb(image)
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
        return image.copy()
    raise DaodError("an image must be a path, a PIL image, or an RGB array [H, W, 3] of uint8")
