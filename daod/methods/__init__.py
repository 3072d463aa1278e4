"""Adaptation methods. Importing this package registers them with Detectron2."""

from ..modeling.build import build_detector, build_method, build_teacher
from ..modeling.method import Method, Stage, StepInputs
from .aldi import ALDI
from .mrt import MRT
from .soccer import SOCCER

__all__ = [
    "ALDI",
    "MRT",
    "SOCCER",
    "Method",
    "Stage",
    "StepInputs",
    "build_detector",
    "build_method",
    "build_teacher",
]
