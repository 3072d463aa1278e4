"""Self-training's config keys and their checks."""

from detectron2.config import CfgNode

from ...config.checks import require_between


def add_self_training_config(cfg: CfgNode) -> None:
    own = cfg.SELF_TRAINING = CfgNode()
    # The teacher's detections with at least this score become the target's labels.
    own.PSEUDO_THRESHOLD = 0.3


def check_self_training_config(cfg: CfgNode) -> None:
    require_between(cfg, 0, 1, "SELF_TRAINING.PSEUDO_THRESHOLD")
