"""Weighing a method's losses."""

from collections.abc import Mapping

from torch import Tensor


def floored_mean(values: Tensor, valid: Tensor, least: int) -> Tensor:
    """[B]: each image's sum of `values` [B, S] over its valid slots, divided by their number or by `least`.

    Under a plain mean, one stray term would weigh as much as all those of a full image.
    """
    return (values * valid).sum(1) / valid.sum(1).clamp(min=least)


def weights_by_loss(weights: Mapping[str, float], losses: Mapping[str, list[str]]) -> dict[str, float]:
    """Each loss's weight, from a config's weights and the losses that each of its keys scales."""
    return {name: weights[key] for key, names in losses.items() for name in names}


def weighted_losses(losses: dict[str, Tensor], weights: dict[str, float]) -> dict[str, Tensor]:
    """One loss for each weight. Those that this step lacks are zero, so the names never change."""
    zero = next(iter(losses.values())).new_zeros(())
    return {name: weight * losses.get(name, zero) for name, weight in weights.items()}
