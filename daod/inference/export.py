"""`daod export`: a model as an ONNX file, which is written only if it repeats PyTorch's detections."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint.trained_images import trained_images
from ..data import Dataset, open_dataset
from ..data.checks import spread_sample
from ..data.images import MAX_PIXELS
from ..errors import DaodError
from ..evaluation.detections import detection_protocol
from ..files import replacing
from ..modeling import StockDetector
from .model import ModelFile
from .onnx_check import agreement, patterns
from .onnx_file import Metadata
from .onnx_graph import detection_graph
from .predictor import LEAST_SIDE, Predictor, checked_threshold

_LEAST_AGREEMENT = 0.9
_CHECKED_IMAGES = 32


@dataclass(frozen=True)
class Export:
    """An ONNX file that was written.

    Attributes:
        path: the file.
        classes: the names that its output "classes" indexes.
        threshold: the least score of its boxes.
        agreement: the share of the detections on which ONNX Runtime and PyTorch agree, from 0 to 1.
        checked_images: on how many of your images that was measured; 0 stands for test patterns.
    """

    path: Path
    classes: list[str]
    threshold: float
    agreement: float
    checked_images: int


def export(
    model: str | Path,
    output: str | Path,
    threshold: float | None = None,
    overrides: Sequence[Any] = (),
    *,
    size: Sequence[int] | None = None,
    check: str | Path | None = None,
) -> Export:
    """Write a model as ONNX, if ONNX Runtime repeats PyTorch's detections.

    Args:
        model: a model file or a checkpoint.
        output: the file to write, whose name ends in .onnx.
        threshold: the least score. By default, the model's.
        overrides: KEY VALUE pairs for the model's config.
        size: the height and width of your images. The graph then has fixed shapes and takes floats, as
            TensorRT needs. By default it takes uint8 images of any size.
        check: images or videos, as `adapt` takes a target. Up to 32 of them replace the test patterns in
            the comparison with PyTorch.
    Returns:
        What was written, and how well it agrees with PyTorch.
    Raises:
        DaodError: for bad input, and if under 90% of the detections agree. Nothing is written then.
    """
    output = Path(output).expanduser()
    if output.suffix != ".onnx":
        raise DaodError(f"--output must end in .onnx, not {output}")
    threshold = checked_threshold(threshold)
    fixed_size = None if size is None else _checked_size(size)
    checked = None if check is None else _sample(check, _CHECKED_IMAGES)
    overrides = [*overrides, "MODEL.DEVICE", "cpu", "TEST.CPU_AMP", False]
    metadata = _metadata(ModelFile(model), threshold, overrides)
    predictor = Predictor(model, 0.0, overrides)

    graph = detection_graph(predictor.cfg, predictor.detector, metadata.threshold, fixed_size)
    share = agreement(graph, predictor, patterns() if checked is None else _pixels(checked))
    if share is None:
        raise DaodError(
            "nothing was written: the model finds nothing to compare; give other images as --check"
        )
    if share < _LEAST_AGREEMENT:
        raise DaodError(
            f"nothing was written: ONNX Runtime and PyTorch agree on only {share:.0%} of the boxes"
        )
    metadata.store_in(graph)
    with replacing(output) as stream:
        stream.write(graph.SerializeToString())
    return Export(output, metadata.classes, metadata.threshold, share, len(checked or ()))


def _checked_size(size: Sequence[int]) -> tuple[int, int]:
    is_pair = isinstance(size, Sequence) and len(size) == 2
    if not is_pair or not all(isinstance(side, Integral) and side >= LEAST_SIDE for side in size):
        raise DaodError(f"--size is a height and a width, each of at least {LEAST_SIDE} pixels, not {size!r}")
    height, width = map(int, size)
    if height * width > MAX_PIXELS:
        raise DaodError(f"--size {height} {width} has over {MAX_PIXELS:,} pixels")
    return height, width


def _sample(entry: str | Path, count: int) -> Dataset:
    sample = spread_sample(open_dataset(os.fspath(entry), labels=False), count)
    if not len(sample):
        raise DaodError(f"{entry}: no readable images found")
    return sample


def _pixels(images: Dataset) -> Iterator[np.ndarray]:
    return map(images.pixels, range(len(images)))


def _metadata(file: ModelFile, threshold: float | None, overrides: Sequence[Any]) -> Metadata:
    model = file.build(overrides)
    if isinstance(model.detector, StockDetector):
        architecture = model.cfg.MODEL.META_ARCHITECTURE
        raise DaodError(
            f"{file.path}: only daod's own detectors can be exported, and this is a {architecture}"
        )
    most_boxes = model.cfg.TEST.DETECTIONS_PER_IMAGE
    return Metadata(
        classes=model.classes,
        threshold=model.threshold if threshold is None else threshold,
        scoring_threshold=model.detector.least_score,
        most_boxes=most_boxes,
        protocol=detection_protocol(model.cfg, most_boxes),
        renames=file.renames,
        trained_images={key: images.tolist() for key, images in trained_images(file.weights).items()},
    )
