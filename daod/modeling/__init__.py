"""Backbones and detectors. Importing this package registers them with Detectron2."""

from .detr import DeformableDETR
from .predictor import BatchPredictor
from .rcnn import PaddedRCNN

__all__ = ["BatchPredictor", "DeformableDETR", "PaddedRCNN"]
