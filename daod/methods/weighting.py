"""Weighing a method's losses."""

from collections.abc import Mapping

from torch import Tensor


def weights_by_loss(weights: Mapping[str, float], losses: Mapping[str, list[str]]) -> dict[str, float]:
    """Each loss's weight, from a config's weights and the losses that each of its keys scales."""
    return {name: weights[key] for key, names in losses.items() for name in names}


def weighted_losses(losses: dict[str, Tensor], weights: dict[str, float]) -> dict[str, Tensor]:
    """One loss for each weight. Those that this step lacks are zero, so the names never change."""
    zero = next(iter(losses.values())).new_zeros(())
    return {name: weight * losses.get(name, zero) for name, weight in weights.items()}
