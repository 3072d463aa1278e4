"""MRT's config keys and their checks."""

from detectron2.config import CfgNode

from ...config.checks import (
    require_at_least,
    require_between,
    require_choice,
    require_length,
    require_some_of,
)
from .hooks import PARTS


def add_mrt_config(cfg: CfgNode) -> None:
    mrt = cfg.MRT = CfgNode()
    # Pseudo labels that overlap a better one by more than this are dropped, whatever their class.
    mrt.PSEUDO_NMS_IOU = 0.7

    mrt.STAGES = CfgNode()
    # The lengths of the stages: source-only, MAE and teaching. One of 0 is skipped. In all of MRT's keys,
    # an epoch is SOLVER.MAX_ITER divided by their sum.
    mrt.STAGES.EPOCHS = (50, 40, 80)
    # Each stage's rate, as a share of SOLVER.BASE_LR.
    mrt.STAGES.LR_FACTORS = (1.0, 1.0, 1.0)
    # The epoch of each stage after which its rate is multiplied by SOLVER.GAMMA; 0 means never.
    mrt.STAGES.LR_DROPS = (40, 30, 0)

    mrt.MAE = CfgNode()
    # λ_mask, the weight of the masked autoencoder's loss.
    mrt.MAE.WEIGHT = 1.0
    # The share of cells hidden on each level.
    mrt.MAE.RATIO = 0.8
    # Whose features are rebuilt: "target", "source" or "both".
    mrt.MAE.DATA = "target"
    # λ_mask while teaching: "hard" (0 after TEACHING_EPOCHS), "linear" (0 at the end) or "none".
    mrt.MAE.DECAY = "hard"
    # The teaching epochs that keep the MAE under the "hard" decay.
    mrt.MAE.TEACHING_EPOCHS = 10
    # The MAE decoder's depth.
    mrt.MAE.LAYERS = 2
    # The height and width of its query table, which is stretched over each image.
    mrt.MAE.QUERY_GRID = (21, 42)

    mrt.THRESHOLD = CfgNode()
    # Whether each class's threshold δ follows its mean score s on the source. Each teaching epoch then
    # ends with δ = MOMENTUM × δ + (1 - MOMENTUM) × SCALE × √s.
    mrt.THRESHOLD.DYNAMIC = True
    # Each class's first δ.
    mrt.THRESHOLD.START = 0.3
    # The share of δ that stays at each update.
    mrt.THRESHOLD.MOMENTUM = 0.9
    # The factor on √s.
    mrt.THRESHOLD.SCALE = 0.5
    # The least δ.
    mrt.THRESHOLD.MIN = 0.25
    # The greatest δ.
    mrt.THRESHOLD.MAX = 0.45
    # A detection from this score up to its δ is not taught as background. At 1, none is spared.
    mrt.THRESHOLD.DOUBTFUL = 1.0

    mrt.RETRAIN = CfgNode()
    # Teaching epochs between resets of the student; 0 means none.
    mrt.RETRAIN.PERIOD = 40
    # What is reset, among "backbone", "encoder", "decoder" and "heads" (with the queries and their points).
    mrt.RETRAIN.PARTS = ("backbone", "encoder", "heads")
    # To which weights: those after the "mae" or the "source" stage, or the run's "initial" ones.
    mrt.RETRAIN.WEIGHTS = "mae"

    mrt.LOSS_WEIGHTS = CfgNode()
    # The detection loss on the source.
    mrt.LOSS_WEIGHTS.SUPERVISED = 1.0
    # The class loss on the target's pseudo labels.
    mrt.LOSS_WEIGHTS.PSEUDO_CLASS = 1.0
    # The box losses on them.
    mrt.LOSS_WEIGHTS.PSEUDO_BOX = 0.0
    # The domain discriminator on the backbone's maps.
    mrt.LOSS_WEIGHTS.ADV_BACKBONE = 0.3
    # The one on the encoder's output.
    mrt.LOSS_WEIGHTS.ADV_ENCODER = 1.0
    # The one on the decoder's output.
    mrt.LOSS_WEIGHTS.ADV_DECODER = 1.0


def check_mrt_config(cfg: CfgNode) -> None:
    require_between(cfg, 0, 1, "MRT.THRESHOLD", "MRT.PSEUDO_NMS_IOU", "MRT.MAE.RATIO")
    require_at_least(cfg, 0, "MRT.LOSS_WEIGHTS", "MRT.STAGES", "MRT.RETRAIN.PERIOD")
    require_at_least(cfg, 0, "MRT.MAE.WEIGHT", "MRT.MAE.TEACHING_EPOCHS")
    require_at_least(cfg, 1, "MRT.MAE.LAYERS", "MRT.MAE.QUERY_GRID")
    require_length(cfg, 3, "MRT.STAGES")
    require_length(cfg, 2, "MRT.MAE.QUERY_GRID")
    require_choice(cfg, "MRT.MAE.DATA", ["target", "source", "both"])
    require_choice(cfg, "MRT.MAE.DECAY", ["hard", "linear", "none"])
    require_choice(cfg, "MRT.RETRAIN.WEIGHTS", ["mae", "source", "initial"])
    require_some_of(cfg, "MRT.RETRAIN.PARTS", list(PARTS))
