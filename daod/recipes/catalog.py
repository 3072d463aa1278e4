"""The recipes that `daod adapt --method` offers. A new one is a shipped config and an entry here."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..config import SHIPPED_CONFIGS
from ..data import Domains
from .foundation import choose_effort, choose_test_size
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
FASTER_RCNN = "rcnn"


def _faster_rcnn(mask_key: str, mask_shares: tuple[float, ...], gib_per_megapixel: float) -> tuple[Step, ...]:
    return (
        choose_input_size,
        choose_anchors,
        partial(choose_mask_patches, key=mask_key, shares=mask_shares),
        choose_limits,
        choose_schedule,
        partial(choose_accumulation, gib_per_megapixel=gib_per_megapixel),
    )


# Each recipe's planning steps, of which each sees what those before it chose. In order of preference:
# a trained model that the default cannot train gets the first recipe that can.
RECIPES: dict[str, tuple[Step, ...]] = {
    DEFAULT: (choose_test_size, choose_limits, choose_effort),
    FASTER_RCNN: _faster_rcnn("ALDI.MASK.PATCH_SIZES", (0.5, 1), gib_per_megapixel=1.3),
    "aldi": _faster_rcnn("ALDI.MASK.PATCH_SIZES", (1,), gib_per_megapixel=1.3),
    "soccer": _faster_rcnn("SOCCER.MASK.PATCH_SIZES", (1,), gib_per_megapixel=2.8),
    "mrt": (
        choose_input_size,
        choose_limits,
        partial(choose_schedule, length=3.0),
        partial(choose_accumulation, gib_per_megapixel=4.5),
    ),
}


def starting_config(method: str, device: str) -> Path:
    return SHIPPED_CONFIGS / budget_of(device).configs / f"{method}.yaml"


def choices(
    cfg: CfgNode, method: str, domains: Domains, fixed: Mapping[str, Any], minutes: float | None = None
) -> dict[str, Any]:
    """Values for config keys. Those that are `fixed` stay, and the others follow from them."""
    plan = Plan(cfg.clone(), domains, fixed, minutes)
    for step in RECIPES[method]:
        step(plan)
    return plan.chosen
