"""ALDI++ (Kay et al., Align and Distill, 2025)."""

from .method import ALDI

__all__ = ["ALDI"]
