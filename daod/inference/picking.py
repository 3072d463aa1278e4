"""Choosing the images whose labels would teach a detector most: uncertain ones that are unlike each other."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..data import Dataset
from ..evaluation.detections import detect
from ..modeling import BatchPredictor, Detector

# Added to each image's uncertainty, whose mean is 1, so that images without a box still differ in worth.
_LEAST_WORTH = 0.05


def choose_images(
    cfg: CfgNode, detector: Detector, pool: Dataset, count: int, threshold: float
) -> tuple[list[int], np.ndarray]:
    """Run the detector once over the pool, and pick `count` images. The first k are its choice of k.

    Args:
        pool: images with known sizes. Their labels play no part.
        threshold: the score at which a detection is as likely right as wrong.
    Returns:
        Indices into the pool, best first; and the whole pool's detections [n, 7], as `detect` gives them.
    """
    predictor = _EmbeddingPredictor(cfg, detector)
    detections = detect(cfg, predictor, pool, "Comparing images")
    embeddings = np.stack([predictor.embeddings[image] for image in range(len(pool))])
    worth = uncertainties(detections, len(pool), threshold) + _LEAST_WORTH
    return diverse_choice(worth, embeddings, count), detections


def uncertainties(detections: np.ndarray, images: int, threshold: float) -> np.ndarray:
    """[images], with a mean of 1: how many of each image's detections [n, 7] score near the threshold.

    A rare class's count for more, since AP weighs all classes alike.
    """
    classes = detections[:, 1].astype(int)
    threshold = float(np.clip(threshold, 0.01, 0.99))
    doubts = np.interp(detections[:, 2], [0, threshold, 1], [0, 1, 0]) ** 2
    class_totals = np.bincount(classes, doubts)
    weighted = doubts / np.sqrt(class_totals[classes] + 1)
    totals = np.bincount(detections[:, 0].astype(int), weighted, images)
    return totals / max(totals.mean(), 1e-12)


def diverse_choice(worth: np.ndarray, embeddings: np.ndarray, count: int) -> list[int]:
    """Greedily, by `worth` [I], which falls to 0 as an image's embedding [I, C] nears a chosen one's."""
    spreads = embeddings.std(0)
    points = embeddings / (spreads + spreads.mean() + 1e-12)  # a few channels are far larger than the rest
    # Beyond half the mean squared distance two images are simply different, so outliers gain nothing.
    far_enough = points.var(0).sum() + 1e-12
    novelty = np.ones(len(points))
    chosen: list[int] = []
    for _ in range(count):
        gains = worth * novelty
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        novelty = np.minimum(novelty, np.square(points - points[chosen[-1]]).sum(1) / far_enough)
    return chosen


class _EmbeddingPredictor:
    """A `BatchPredictor` that also keeps the mean of each image's backbone maps, under the image's index."""

    def __init__(self, cfg: CfgNode, detector: Detector) -> None:
        cfg = cfg.clone()
        cfg.merge_from_list(["MODEL.CUDA_GRAPHS", False])  # a replayed graph calls no hook
        self.predictor = BatchPredictor(cfg, detector)
        self.backbone = detector.backbone
        self.embeddings: dict[int, np.ndarray] = {}

    def __call__(self, inputs: list[dict[str, Any]]) -> Any:
        def keep(backbone: nn.Module, arguments: Any, maps: dict[str, Tensor]) -> None:
            means = torch.cat([level.mean((2, 3), dtype=torch.float32) for level in maps.values()], 1)
            for example, embedding in zip(inputs, means.cpu().numpy(), strict=True):
                self.embeddings[example["index"]] = embedding

        # Detectors don't return their maps, and a second pass of the backbone would double the time.
        with self.backbone.register_forward_hook(keep):
            return self.predictor(inputs)
