"""A score that needs no target labels: does a detector find the same objects in a changed view?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from torchvision.transforms.v2 import functional as transforms

from ..data import Dataset
from ..data.dataset import boxes_per_image
from .coco import score_detections
from .detections import Predict, detect, labelled_with

_SCALE = 0.8
_SHARE_OF_SOURCE_BOXES = 0.5


def agreement(cfg: CfgNode, predictor: Predict, target: Dataset, source: Sequence[Dataset]) -> float:
    """The AP50, in percent, of detections in mirrored and shrunken images against the best in plain ones.

    How many count as the best is fixed beforehand, from the source's boxes per image. Those that the
    detector fails to supply count as missed, so predicting little gains nothing.
    """

    def in_changed_view(inputs: list[dict[str, Any]]) -> Any:
        size = [max(round(_SCALE * side), 1) for side in inputs[0]["image"].shape[1:]]
        return predictor(
            [item | {"image": transforms.resize(item["image"], size).flip(2)} for item in inputs]
        )

    plain = detect(cfg, predictor, target)
    changed = detect(cfg, in_changed_view, target)
    widths = target.sizes[changed[:, 0].astype(int), 1:]
    changed[:, [5, 3]] = widths - changed[:, [3, 5]]  # mirrored back, x0 and x1 change places
    return agreement_of(plain, changed, target, source)


def agreement_of(plain: np.ndarray, changed: np.ndarray, target: Dataset, source: Sequence[Dataset]) -> float:
    """The same from the two views' detections [n, 7], both in the plain images' pixels."""
    classes = source[0].classes
    quotas = np.ceil(_SHARE_OF_SOURCE_BOXES * boxes_per_image(source) * len(target)).astype(int)
    plain = plain[np.argsort(-plain[:, 2], kind="stable")]
    best = [plain[plain[:, 1] == kind][:quota] for kind, quota in enumerate(quotas)]
    reference = labelled_with(target, np.concatenate(best), classes)
    metrics = score_detections(reference, changed, {}).metrics
    ap50 = np.array([metrics.get(f"AP50-{name}", 0.0) for name in classes])
    supplied = np.array([len(own) for own in best]) / quotas.clip(1)
    # Weights of √quota let a rare class count, but not its noise decide.
    return float(np.average(ap50 * supplied, weights=np.sqrt(quotas)))
