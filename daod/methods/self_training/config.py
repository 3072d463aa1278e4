"""Self-training's config keys and their checks."""

from detectron2.config import CfgNode

from ...config.checks import require_at_least, require_between


def add_self_training_config(cfg: CfgNode) -> None:
    own = cfg.SELF_TRAINING = CfgNode()
    # The teacher's detections with at least this score become the target's labels.
    own.PSEUDO_THRESHOLD = 0.1
    # A label counts in full from this score, and less and less down to the threshold.
    own.SURE_SCORE = 0.65
    # How often the teacher labels the target after the burn-in.
    own.ROUNDS = 3
    # The learning rate that each round starts at, as a share of SOLVER.BASE_LR.
    own.LR_FACTOR = 0.4


def check_self_training_config(cfg: CfgNode) -> None:
    require_between(cfg, 0, 1, "SELF_TRAINING.PSEUDO_THRESHOLD", "SELF_TRAINING.SURE_SCORE")
    require_at_least(cfg, 1, "SELF_TRAINING.ROUNDS")
    require_at_least(cfg, 0, "SELF_TRAINING.LR_FACTOR")
