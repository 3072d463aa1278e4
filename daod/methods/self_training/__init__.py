"""Self-training on labels that the teacher gives once: the method of the default recipe."""

from .method import SelfTraining

__all__ = ["SelfTraining"]
