"""Self-training's config keys and their checks."""

from detectron2.config import CfgNode

from ...config.checks import require_between


def add_self_training_config(cfg: CfgNode) -> None:
    own = cfg.SELF_TRAINING = CfgNode()
    # The teacher's detections with at least this score become the target's labels.
    own.PSEUDO_THRESHOLD = 0.05
    # A label counts in full from this score, and less and less down to the threshold.
    own.SURE_SCORE = 0.55


def check_self_training_config(cfg: CfgNode) -> None:
    require_between(cfg, 0, 1, "SELF_TRAINING.PSEUDO_THRESHOLD", "SELF_TRAINING.SURE_SCORE")
