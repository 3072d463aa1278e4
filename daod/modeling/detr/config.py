"""Deformable DETR's config keys and their checks."""

from detectron2.config import CfgNode

from ...config.checks import require_at_least, require_between


def add_detr_config(cfg: CfgNode) -> None:
    detr = cfg.MODEL.DETR = CfgNode()
    # Set from the data when training.
    detr.NUM_CLASSES = 80
    # The backbone's maps, finest first. Levels beyond them are made by strided convolutions.
    detr.IN_FEATURES = ("res3", "res4", "res5")
    detr.NUM_LEVELS = 4
    # The transformer.
    detr.WIDTH = 256
    detr.FEEDFORWARD = 1024
    detr.NUM_HEADS = 8
    detr.NUM_POINTS = 4
    detr.ENCODER_LAYERS = 6
    detr.DECODER_LAYERS = 6
    detr.NUM_QUERIES = 300
    detr.DROPOUT = 0.1
    # Weights in both the matching cost and the loss, which is the mean over the decoder's layers.
    detr.CLASS_WEIGHT = 2.0
    detr.L1_WEIGHT = 5.0
    detr.GIOU_WEIGHT = 2.0


def check_detr_config(cfg: CfgNode) -> None:
    require_between(cfg, 0, 1, "MODEL.DETR.DROPOUT")
    widths = "WIDTH", "FEEDFORWARD"
    counts = "NUM_CLASSES", "NUM_LEVELS", "NUM_HEADS", "NUM_POINTS", "NUM_QUERIES"
    depths = "ENCODER_LAYERS", "DECODER_LAYERS"
    require_at_least(cfg, 1, *(f"MODEL.DETR.{name}" for name in (*widths, *counts, *depths)))
