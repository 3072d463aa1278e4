"""A score that needs no target labels: does a detector find the same objects in a changed view?"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from torchvision.transforms.v2 import functional as transforms

from ..data import Dataset
from ..data.dataset import boxes_per_image
from .coco import detect, score_detections

_SCALE = 0.8
_SHARE_OF_SOURCE_BOXES = 0.5


def agreement(
    cfg: CfgNode, predictor: Callable[[Any], Any], target: Dataset, source: Sequence[Dataset]
) -> float:
    """The AP50, in percent, of detections in mirrored and shrunken images against the best in plain ones.

    How many count as the best is fixed beforehand, from the source's boxes per image. Those that the
    detector fails to supply count as missed, so predicting little gains nothing.
    """

    def in_changed_view(inputs: list[dict[str, Any]]) -> Any:
        size = [max(round(_SCALE * side), 1) for side in inputs[0]["image"].shape[1:]]
        return predictor(
            [item | {"image": transforms.resize(item["image"], size).flip(2)} for item in inputs]
        )

    plain, changed = (detect(cfg, view, target) for view in (predictor, in_changed_view))
    changed[:, [5, 3]] = target.sizes[changed[:, 0].astype(int), 1:] - changed[:, [3, 5]]
    return agreement_of(plain, changed, target, source)


def agreement_of(plain: np.ndarray, changed: np.ndarray, target: Dataset, source: Sequence[Dataset]) -> float:
    classes = source[0].classes
    quotas = np.ceil(_SHARE_OF_SOURCE_BOXES * boxes_per_image(source) * len(target)).astype(int)
    plain = plain[np.argsort(-plain[:, 2], kind="stable")]
    best = [plain[plain[:, 1] == kind][:quota] for kind, quota in enumerate(quotas)]
    rows = np.concatenate(best)
    reference = replace(
        target,
        classes=classes,
        box_images=rows[:, 0].astype(int),
        box_classes=rows[:, 1].astype(int),
        boxes=rows[:, 3:],
        areas=np.ones(len(rows)),
        crowd=np.zeros(len(rows), dtype=bool),
    )
    metrics = score_detections(reference, changed, {}).metrics
    found = np.array(
        [metrics.get(f"AP50-{name}", 0.0) * len(own) for name, own in zip(classes, best, strict=True)]
    )
    # Weights of √quota let a rare class count, but not its noise decide.
    return float((found / np.sqrt(quotas.clip(1))).sum() / np.sqrt(quotas).sum())
