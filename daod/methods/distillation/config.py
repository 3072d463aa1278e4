"""Distillation's config keys and their checks."""

from detectron2.config import CfgNode

from ...config.checks import require_at_least, require_between


def add_distillation_config(cfg: CfgNode) -> None:
    distill = cfg.DISTILL = CfgNode()
    # The detections of TEACHER.LABELLER with at least this score become the target's labels.
    distill.PSEUDO_THRESHOLD = 0.3
    # With INPUT.VIEWS, this share of the steps comes first and takes four times the views, of half the side.
    distill.SMALL_VIEWS = 0.0

    distill.ALIGNMENT = CfgNode()
    # The weight of the cosine loss between the student's features and DINOv2's. 0 leaves it out.
    distill.ALIGNMENT.WEIGHT = 1.0
    # The width of the MLP between those features.
    distill.ALIGNMENT.HIDDEN = 1024


def check_distillation_config(cfg: CfgNode) -> None:
    require_between(cfg, 0, 1, "DISTILL.PSEUDO_THRESHOLD", "DISTILL.SMALL_VIEWS")
    require_at_least(cfg, 0, "DISTILL.ALIGNMENT.WEIGHT")
    require_at_least(cfg, 1, "DISTILL.ALIGNMENT.HIDDEN")
