"""Deformable DETR (Zhu et al., ICLR 2021), without box refinement or two stages."""

from .detector import DeformableDETR

__all__ = ["DeformableDETR"]
