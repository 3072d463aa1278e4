"""Detectors and adaptation methods. Importing this package registers them with Detectron2."""

from .aldi import ALDI
from .build import build_detector, build_method, build_teacher
from .detr import DeformableDETR
from .method import Method, Stage, StepInputs
from .mrt import MRT
from .predictor import BatchPredictor
from .rcnn import PaddedRCNN
from .soccer import SOCCER

__all__ = [
    "ALDI",
    "MRT",
    "SOCCER",
    "BatchPredictor",
    "DeformableDETR",
    "Method",
    "PaddedRCNN",
    "Stage",
    "StepInputs",
    "build_detector",
    "build_method",
    "build_teacher",
]
