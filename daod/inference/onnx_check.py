"""Whether an exported graph finds what PyTorch finds."""

import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import onnx
import torch
from PIL import Image
from tqdm import tqdm

from ..layers.boxes import pairwise_iou
from .onnx_file import OnnxDetector
from .predictor import Predictor, ShrunkImageWarning

_PATTERN_SIZES = [(360, 640), (517, 389), (150, 700)]


class Tolerance(NamedTuple):
    """When two boxes of one class count as the same detection."""

    least_iou: float
    score_gap: float


SAME_ARITHMETIC = Tolerance(least_iou=0.95, score_gap=0.005)


def patterns() -> Iterator[np.ndarray]:
    """Coloured blots in images of several sizes."""
    rng = np.random.default_rng(0)
    for height, width in _PATTERN_SIZES:
        blots = Image.fromarray(rng.integers(256, size=(18, 24, 3), dtype=np.uint8))
        yield np.array(blots.resize((width, height)))


def agreement(
    model: onnx.ModelProto,
    predictor: Predictor,
    images: Iterable[np.ndarray],
    tolerance: Tolerance = SAME_ARITHMETIC,
    threshold: float = 0.0,
) -> float | None:
    """Of the detections of PyTorch and of ONNX Runtime, the share that the other one has too.

    Args:
        predictor: with a threshold of 0.
        threshold: only detections from this score on need a counterpart, which may score less.
    Returns:
        None if neither has such a detection.
    """
    exported = OnnxDetector(model, threshold=0.0)
    repeated = []
    for image in tqdm(images, "Comparing with PyTorch", leave=False, unit="image", delay=10):
        fitted, _ = exported.input.fitted(image)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ShrunkImageWarning)
            own = predictor(fitted)
        boxes, scores, classes = exported(fitted)
        same = (
            pairwise_iou(torch.from_numpy(own.boxes), torch.from_numpy(boxes)).numpy() > tolerance.least_iou
        )
        same &= own.classes[:, None] == classes
        same &= np.abs(own.scores[:, None] - scores) < tolerance.score_gap
        repeated += same.any(1)[own.scores >= threshold].tolist()
        repeated += same.any(0)[scores >= threshold].tolist()
    return sum(repeated) / len(repeated) if repeated else None
