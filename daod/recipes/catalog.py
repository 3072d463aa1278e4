"""The recipes that `daod adapt --method` offers. A new one is a shipped config and an entry here."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..config import SHIPPED_CONFIGS
from ..data import Domains
from .planning import (
    Plan,
    Step,
    budget_of,
    choose_accumulation,
    choose_anchors,
    choose_input_size,
    choose_limits,
    choose_mask_patches,
    choose_schedule,
)

DEFAULT = "default"


@dataclass(frozen=True)
class Recipe:
    """How one method is fitted to the data.

    Args:
        teaching_cost: the time of a step with the target, in steps without.
        steps: the planning, in order. Each step sees what those before it chose.
    """

    teaching_cost: float
    steps: tuple[Step, ...]


def _faster_rcnn(mask_key: str, mask_shares: tuple[float, ...], gib_per_megapixel: float) -> tuple[Step, ...]:
    return (
        choose_input_size,
        choose_anchors,
        partial(choose_mask_patches, key=mask_key, shares=mask_shares),
        choose_limits,
        choose_schedule,
        partial(choose_accumulation, gib_per_megapixel=gib_per_megapixel),
    )


# In order of preference: a trained model that the default cannot train gets the first recipe that can.
RECIPES = {
    DEFAULT: Recipe(2.2, _faster_rcnn("ALDI.MASK.PATCH_SIZES", (0.5, 1), gib_per_megapixel=1.3)),
    "aldi": Recipe(2.5, _faster_rcnn("ALDI.MASK.PATCH_SIZES", (1,), gib_per_megapixel=1.3)),
    "soccer": Recipe(4.0, _faster_rcnn("SOCCER.MASK.PATCH_SIZES", (1,), gib_per_megapixel=2.8)),
    "mrt": Recipe(
        2.8,
        (
            choose_input_size,
            choose_limits,
            partial(choose_schedule, length=3.0),
            partial(choose_accumulation, gib_per_megapixel=4.5),
        ),
    ),
}


def starting_config(method: str, device: str) -> Path:
    return SHIPPED_CONFIGS / budget_of(device).configs / f"{method}.yaml"


def choices(cfg: CfgNode, method: str, domains: Domains, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Values for config keys. Those that are `fixed` stay, and the others follow from them."""
    plan = Plan(cfg.clone(), domains, fixed)
    for step in RECIPES[method].steps:
        step(plan)
    return plan.chosen
