"""Deformable DETR (Zhu et al., ICLR 2021), with box refinement and two stages as options."""

from .detector import DeformableDETR

__all__ = ["DeformableDETR"]
