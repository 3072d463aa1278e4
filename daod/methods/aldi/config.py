"""ALDI++'s config keys and their checks."""

from numbers import Real

from detectron2.config import CfgNode

from ...config.checks import require_at_least, require_between, require_rows
from ...errors import DaodError


def add_aldi_config(cfg: CfgNode) -> None:
    aldi = cfg.ALDI = CfgNode()
    # Teacher detections with at least this score steer the sampling of anchors and ROIs.
    aldi.PSEUDO_THRESHOLD = 0.8
    # An image's RPN box loss is divided by its positive anchors, but at least by this.
    aldi.MIN_POSITIVES = 1
    # Source images per step of the burn-in; 0 means SOLVER.IMS_PER_BATCH.
    aldi.BURN_IN_IMS_PER_BATCH = 0
    # Rectangles of noise on the source: probability, least and most area, least and most aspect ratio.
    aldi.ERASURES = ((0.7, 0.05, 0.2, 0.3, 3.3), (0.5, 0.02, 0.2, 0.1, 6.0), (0.3, 0.02, 0.2, 0.05, 8.0))

    aldi.MASK = CfgNode()
    # The side of the black patches on the target, in pixels. With several sizes, each image draws one.
    aldi.MASK.PATCH_SIZES = (32,)
    # The share of patches that is hidden.
    aldi.MASK.RATIO = 0.5

    aldi.LOSS_WEIGHTS = CfgNode()
    # The source's losses after the burn-in. During it their weight is 1.
    aldi.LOSS_WEIGHTS.SUPERVISED = 0.5
    # Distilling the teacher's objectness.
    aldi.LOSS_WEIGHTS.RPN_CLS = 0.5
    # Distilling the teacher's anchor deltas.
    aldi.LOSS_WEIGHTS.RPN_REG = 0.5
    # Distilling the teacher's class scores.
    aldi.LOSS_WEIGHTS.ROI_CLS = 0.5
    # Distilling the teacher's box deltas.
    aldi.LOSS_WEIGHTS.ROI_REG = 0.5


def check_aldi_config(cfg: CfgNode) -> None:
    require_between(cfg, 0, 1, "ALDI.PSEUDO_THRESHOLD", "ALDI.MASK.RATIO")
    require_at_least(cfg, 0, "ALDI.BURN_IN_IMS_PER_BATCH", "ALDI.LOSS_WEIGHTS")
    require_at_least(cfg, 1, "ALDI.MASK.PATCH_SIZES", "ALDI.MIN_POSITIVES")
    require_rows(cfg, "ALDI.ERASURES", (Real,) * 5, example="[[0.7, 0.05, 0.2, 0.3, 3.3]]")
    if any(min(erasure) <= 0 for erasure in cfg.ALDI.ERASURES):
        raise DaodError("ALDI.ERASURES must hold positive numbers")
