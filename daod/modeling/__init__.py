"""Backbones and detectors. Importing this package registers them with Detectron2."""

from .detector import Detector
from .detr import DeformableDETR
from .predictor import BatchPredictor
from .rcnn import PaddedRCNN
from .stock import StockDetector

__all__ = ["BatchPredictor", "DeformableDETR", "Detector", "PaddedRCNN", "StockDetector"]
