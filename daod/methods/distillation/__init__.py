"""Distillation of a slow model into a fast one, after DINO Teacher (Lavoie et al., CVPR 2025)."""

from .method import Distillation

__all__ = ["Distillation"]
