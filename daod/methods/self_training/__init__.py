"""Self-training in rounds, on labels that stay fixed for each: the method of the default recipe."""

from .method import SelfTraining

__all__ = ["SelfTraining"]
