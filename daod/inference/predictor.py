"""A saved model, ready to run on images."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml
from detectron2.config import CfgNode
from PIL import Image
from torch import nn

from ..checkpoint.weight_files import own_weights, read_file
from ..checkpoint.weights import load_weights
from ..config import apply_overrides, default_config, validate
from ..data.images import read_image, to_rgb
from ..data.loader import TestView
from ..errors import DaodError
from ..methods import build_detector
from ..modeling import BatchPredictor

Picture = str | Path | np.ndarray | Image.Image
Item = TypeVar("Item")
Result = TypeVar("Result")
_THREADS = min(os.cpu_count() or 1, 8)


@dataclass(frozen=True)
class Detections:
    """One image's objects, best first."""

    boxes: np.ndarray  # [n, 4]: x0, y0, x1, y1 in the image's pixels
    scores: np.ndarray  # [n]
    classes: np.ndarray  # [n]: indices into the predictor's `classes`
    names: list[str]


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with a bounded number of items in hand."""
    with ThreadPoolExecutor(_THREADS) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def checked_threshold(given: float | None, default: float) -> float:
    if given is not None and not 0 <= given <= 1:
        raise DaodError(f"the threshold must be between 0 and 1, not {given}")
    return default if given is None else float(given)


def _saved_config(text: str) -> CfgNode:
    """The run's config, but for the keys that describe the machine it ran on."""
    cfg, saved = default_config(), CfgNode(yaml.safe_load(text))
    machine = ["MODEL.DEVICE", cfg.MODEL.DEVICE]
    cfg.set_new_allowed(True)  # an extension's keys
    cfg.merge_from_other_cfg(saved)
    cfg.merge_from_list(machine)
    return cfg


def _fastest_detector(cfg: CfgNode) -> nn.Module:
    if cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
        padded = cfg.clone()
        padded.MODEL.META_ARCHITECTURE = "PaddedRCNN"
        with contextlib.suppress(DaodError):  # it may have parts that only Detectron2's own class takes
            return build_detector(padded)
    return build_detector(cfg)


class Predictor:
    """Finds objects in images: paths, PIL images, or RGB arrays [H, W, 3] of uint8."""

    def __init__(
        self, model: str | Path, threshold: float | None = None, overrides: Sequence[Any] = ()
    ) -> None:
        """`threshold` is the least score: by default 0.5, and 0.3 for Deformable DETR, which scores lower."""
        content = read_file(Path(model).expanduser())
        if "format_version" not in content:
            raise DaodError(f"{model}: not a daod model; `daod import-mrt` converts those of MRT's authors")
        self.classes: list[str] = content["classes"]
        self.cfg = cfg = _saved_config(content["config"])
        for head in (cfg.MODEL.ROI_HEADS, cfg.MODEL.RETINANET):  # their own rule would come first
            head.SCORE_THRESH_TEST = checked_threshold(threshold, 0.5)
        apply_overrides(cfg, overrides)
        validate(cfg)
        self.detector = _fastest_detector(cfg)
        load_weights(self.detector, own_weights(str(model), content), self.classes, whole=True)
        self._view, self._batches = TestView(cfg), BatchPredictor(cfg, self.detector)
        self.usual_threshold = self._batches.usual_threshold
        self.threshold = checked_threshold(threshold, self.usual_threshold)

    def __call__(self, image: Picture) -> Detections:
        return self._detect([self._prepare(image)])[0]

    def stream(self, images: Iterable[Picture]) -> Iterator[Detections]:
        """Each image's detections in turn. Neighbours of one size share a batch, and memory stays flat."""
        for _, alike in itertools.groupby(
            in_threads(self._prepare, images), lambda item: item["image"].shape
        ):
            while batch := list(itertools.islice(alike, self.cfg.TEST.IMS_PER_BATCH)):
                yield from self._detect(batch)

    def _prepare(self, image: Picture) -> dict[str, Any]:
        if isinstance(image, str | Path):
            image = read_image(str(image))
        elif isinstance(image, Image.Image):
            image = to_rgb(image)
        if not (
            isinstance(image, np.ndarray)
            and image.dtype == np.uint8
            and image.shape[2:] == (3,)
            and image.size
        ):
            raise DaodError("an image must be a path, a PIL image, or an RGB array [H, W, 3] of uint8")
        return self._view(image)

    def _detect(self, batch: list[dict[str, Any]]) -> list[Detections]:
        results = []
        for result in self._batches(batch):
            found = result["instances"][result["instances"].scores >= self.threshold]
            classes = found.pred_classes.numpy()
            names = [self.classes[index] for index in classes]
            results.append(
                Detections(found.pred_boxes.tensor.numpy(), found.scores.float().numpy(), classes, names)
            )
        return results
