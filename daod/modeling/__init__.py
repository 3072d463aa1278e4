"""Backbones and detectors. Importing this package registers them with Detectron2."""

from .dense import DenseDetector
from .detector import Detector
from .detr import DeformableDETR
from .dinov2 import DINOv2
from .predictor import BatchPredictor
from .rcnn import PaddedRCNN
from .stock import StockDetector

__all__ = [
    "BatchPredictor",
    "DINOv2",
    "DeformableDETR",
    "DenseDetector",
    "Detector",
    "PaddedRCNN",
    "StockDetector",
]
