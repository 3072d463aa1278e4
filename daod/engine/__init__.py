"""The trainer, its hooks and its files."""

from .run import evaluate_model, train
from .trainer import Trainer

__all__ = ["Trainer", "evaluate_model", "train"]
