"""Faster R-CNN on padded tensors, with the parameters and the mathematics of Detectron2's."""

from .detector import PaddedRCNN, padded_names, stock_names
from .roi_heads import PaddedROIHeads
from .rpn import PaddedRPN

__all__ = ["PaddedRCNN", "PaddedROIHeads", "PaddedRPN", "padded_names", "stock_names"]
