"""Adaptation methods. Importing this package registers them with Detectron2."""

from .aldi import ALDI
from .build import build_detector, build_method
from .distillation import Distillation
from .method import Method, Stage, StepInputs, detector_config
from .mrt import MRT
from .self_training import SelfTraining
from .soccer import SOCCER

__all__ = [
    "ALDI",
    "MRT",
    "SOCCER",
    "Distillation",
    "Method",
    "SelfTraining",
    "Stage",
    "StepInputs",
    "build_detector",
    "build_method",
    "detector_config",
]
