"""A light one-stage detector, made for a frozen backbone."""

from .detector import DenseDetector

__all__ = ["DenseDetector"]
