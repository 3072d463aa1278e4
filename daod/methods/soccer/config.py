"""SOCCER's config keys and their checks."""

from detectron2.config import CfgNode

from ...config.checks import require_at_least, require_between, require_choice


def add_soccer_config(cfg: CfgNode) -> None:
    soccer = cfg.SOCCER = CfgNode()
    # δ: teacher detections with at least this score become pseudo labels.
    soccer.PSEUDO_THRESHOLD = 0.8
    # If not 0, each class's δ starts there and falls to this times the root of its mean score on the source.
    soccer.THRESHOLD_SCALE = 0.0
    # A detection from this score up to its δ is not taught as background. At 1, none is spared.
    soccer.DOUBTFUL_THRESHOLD = 1.0
    # τ: the overlap at which detections of the two views form an Inter-CCR pair.
    soccer.INTER_IOU = 0.75
    # Detections per view that may be paired.
    soccer.INTER_DETECTIONS = 100
    # Whether detections whose best class is the background are paired too. Eq. 8 turns those into objects.
    soccer.INTER_BACKGROUND = True
    # An image's Inter-CCR losses are divided by its pairs, but at least by this.
    soccer.INTER_MIN_PAIRS = 1
    # The Huber loss's σ follows the mean box error down to this value.
    soccer.MIN_SIGMA = 0.6

    soccer.MASK = CfgNode()
    # "complementary", "independent" (the paper's dual stochastic masks) or "single" (one view, MIC).
    soccer.MASK.MODE = "complementary"
    # b, in pixels. With several sizes, each image draws one.
    soccer.MASK.PATCH_SIZES = (32,)
    # r: the share of patches that the first view hides.
    soccer.MASK.RATIO = 0.5

    # Eq. 15, term by term. A module whose weights are all 0 is not run.
    soccer.LOSS_WEIGHTS = CfgNode()
    # The detection losses on the source.
    soccer.LOSS_WEIGHTS.SUPERVISED = 1.0
    # Intra-CCR, each view against the teacher's labels: the classes.
    soccer.LOSS_WEIGHTS.INTRA_CLS = 1.0
    # Intra-CCR: the boxes.
    soccer.LOSS_WEIGHTS.INTRA_REG = 1.0
    # Inter-CCR, one view against the other: the classes.
    soccer.LOSS_WEIGHTS.INTER_CLS = 1.0
    # Inter-CCR: the boxes.
    soccer.LOSS_WEIGHTS.INTER_REG = 1.0
    # SADA's discriminator on the maps.
    soccer.LOSS_WEIGHTS.ADV_IMAGE = 1.0
    # SADA's discriminator on the ROIs.
    soccer.LOSS_WEIGHTS.ADV_INSTANCE = 1.0
    # The consistency of those two.
    soccer.LOSS_WEIGHTS.ADV_CONSISTENCY = 1.0

    soccer.ALIGNMENT = CfgNode()
    # The width of the discriminator on the maps.
    soccer.ALIGNMENT.IMAGE_HIDDEN = 512
    # The width of the discriminator on the ROIs.
    soccer.ALIGNMENT.INSTANCE_HIDDEN = 1024
    # The factor on the reversed gradient that the maps' discriminator sends into the detector.
    soccer.ALIGNMENT.IMAGE_REVERSAL = 0.025
    # The same for the ROIs' discriminator.
    soccer.ALIGNMENT.INSTANCE_REVERSAL = 0.1
    # The consistency term's gradient into the detector, unreversed, relative to those factors.
    soccer.ALIGNMENT.CONSISTENCY_GRADIENT = 0.1


def check_soccer_config(cfg: CfgNode) -> None:
    require_between(cfg, 0, 1, "SOCCER.PSEUDO_THRESHOLD", "SOCCER.INTER_IOU", "SOCCER.MASK.RATIO")
    require_between(cfg, 0, 1, "SOCCER.DOUBTFUL_THRESHOLD")
    require_at_least(cfg, 0, "SOCCER.LOSS_WEIGHTS", "SOCCER.MIN_SIGMA", "SOCCER.THRESHOLD_SCALE")
    require_at_least(cfg, 1, "SOCCER.INTER_DETECTIONS", "SOCCER.INTER_MIN_PAIRS", "SOCCER.MASK.PATCH_SIZES")
    require_choice(cfg, "SOCCER.MASK.MODE", ["complementary", "independent", "single"])
