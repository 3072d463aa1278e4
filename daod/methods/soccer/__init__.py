"""SOCCER: Stochastic Context Consistency Reasoning (ACM Multimedia 2024)."""

from .method import SOCCER

__all__ = ["SOCCER"]
