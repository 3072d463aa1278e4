"""Deformable DETR's config keys and their checks."""

from detectron2.config import CfgNode

from ...config.checks import require_at_least, require_between, require_choice
from ...errors import DaodError
from ..neck import add_neck_config, check_neck_config


def add_detr_config(cfg: CfgNode) -> None:
    add_neck_config(cfg)
    detr = cfg.MODEL.DETR = CfgNode()
    # Set from the data when training.
    detr.NUM_CLASSES = 80
    # The backbone's maps, finest first.
    detr.IN_FEATURES = ("res3", "res4", "res5")
    # Levels beyond those maps are made by strided convolutions.
    detr.NUM_LEVELS = 4
    # The transformer's channels.
    detr.WIDTH = 256
    # The channels inside its feed-forward layers.
    detr.FEEDFORWARD = 1024
    # Its attention heads.
    detr.NUM_HEADS = 8
    # The points that each head samples on each level.
    detr.NUM_POINTS = 4
    # The encoder's depth.
    detr.ENCODER_LAYERS = 6
    # The decoder's depth. The loss is the mean over its layers.
    detr.DECODER_LAYERS = 6
    # The most objects that can be found in an image.
    detr.NUM_QUERIES = 300
    # The transformer's dropout rate.
    detr.DROPOUT = 0.1
    # Each decoder layer looks inside the box of the one before it, and corrects that box.
    detr.BOX_REFINE = False
    # The queries are the encoder's best cells, not a learnt table. It needs BOX_REFINE.
    detr.TWO_STAGE = False
    # The classes' weight, in both the matching cost and the loss.
    detr.CLASS_WEIGHT = 2.0
    # The same for the boxes' L1 distance.
    detr.L1_WEIGHT = 5.0
    # The same for their GIoU.
    detr.GIOU_WEIGHT = 2.0
    # "focal", or "overlap": a cross-entropy that teaches each score to be its box's IoU with the label.
    detr.CLASS_LOSS = "focal"
    # The loss is divided by the step's boxes per image, but at least by this.
    detr.LOSS_MIN_BOXES = 0.0


def check_detr_config(cfg: CfgNode) -> None:
    check_neck_config(cfg)
    if cfg.MODEL.DETR.TWO_STAGE and not cfg.MODEL.DETR.BOX_REFINE:
        raise DaodError("MODEL.DETR.TWO_STAGE needs MODEL.DETR.BOX_REFINE")
    require_choice(cfg, "MODEL.DETR.CLASS_LOSS", ["focal", "overlap"])
    require_at_least(cfg, 0, "MODEL.DETR.LOSS_MIN_BOXES")
    require_between(cfg, 0, 1, "MODEL.DETR.DROPOUT")
    widths = "WIDTH", "FEEDFORWARD"
    counts = "NUM_CLASSES", "NUM_LEVELS", "NUM_HEADS", "NUM_POINTS", "NUM_QUERIES"
    depths = "ENCODER_LAYERS", "DECODER_LAYERS"
    require_at_least(cfg, 1, *(f"MODEL.DETR.{name}" for name in (*widths, *counts, *depths)))
