"""The dense detector's config keys and their checks."""

from detectron2.config import CfgNode

from ...config.checks import require_at_least, require_between, require_length


def add_dense_config(cfg: CfgNode) -> None:
    dense = cfg.MODEL.DENSE = CfgNode()
    # Set from the data when training.
    dense.NUM_CLASSES = 80
    # The backbone's maps; by default all. Boxes are predicted on a grid twice as fine as the finest of them.
    dense.IN_FEATURES = ()
    # Channels at the finest map's stride.
    dense.WIDTH = 128
    # Channels on the grid of boxes.
    dense.FINE_WIDTH = 64
    # Channels in the branch that reads the pixels. 0 leaves it out.
    dense.PIXEL_WIDTH = 32
    # The share of the backbone's channels, and of its cells, that each training image loses.
    dense.DROPOUT = (0.4, 0.2)
    # The GIoU loss's weight, beside 1 for the classes.
    dense.BOX_WEIGHT = 3.0
    # The least score of a detection.
    dense.SCORE_THRESH_TEST = 0.01
    # The overlap above which the worse of two detections in one class is dropped.
    dense.NMS_THRESH_TEST = 0.5


def check_dense_config(cfg: CfgNode) -> None:
    require_at_least(cfg, 1, "MODEL.DENSE.NUM_CLASSES", "MODEL.DENSE.WIDTH", "MODEL.DENSE.FINE_WIDTH")
    require_at_least(cfg, 0, "MODEL.DENSE.PIXEL_WIDTH", "MODEL.DENSE.BOX_WEIGHT")
    require_length(cfg, 2, "MODEL.DENSE.DROPOUT")
    require_between(cfg, 0, 0.9, "MODEL.DENSE.DROPOUT")
    require_between(cfg, 0, 1, "MODEL.DENSE.SCORE_THRESH_TEST", "MODEL.DENSE.NMS_THRESH_TEST")
