"""MRT: the Masked Retraining Teacher-student framework (Zhao et al., ICCV 2023)."""

from .method import MRT

__all__ = ["MRT"]
