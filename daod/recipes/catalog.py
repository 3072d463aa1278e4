"""The recipes that `daod adapt --method` offers. A new one is a shipped config and an entry here."""

from functools import partial
from pathlib import Path

from ..checkpoint.weight_files import Weights
from ..config import SHIPPED_CONFIGS
from .foundation import choose_effort, choose_test_size
from .planning import (
    Plan,
    Step,
    budget_of,
    choose_anchors,
    choose_input_size,
    choose_limits,
    choose_mask_patches,
    choose_schedule,
    choose_steps,
)

DEFAULT = "default"
FASTER_RCNN = "rcnn"
# The papers' methods run on a frozen DINOv2, unless they are given a ResNet's weights or none.
_ON_DINOV2 = {method: f"{method}_dinov2" for method in ("aldi", "soccer", "mrt")}
_RATE_DROPS = (0.85, 0.9375)  # as shares of the run


def _faster_rcnn(mask_key: str, mask_shares: tuple[float, ...]) -> tuple[Step, ...]:
    return (
        choose_input_size,
        choose_anchors,
        partial(choose_mask_patches, key=mask_key, shares=mask_shares),
        choose_limits,
        choose_schedule,
    )


# Each recipe's planning steps, of which each sees what those before it chose. In order of preference:
# a trained model that the default cannot train gets the first recipe that can.
RECIPES: dict[str, tuple[Step, ...]] = {
    DEFAULT: (choose_test_size, choose_limits, choose_effort),
    FASTER_RCNN: _faster_rcnn("ALDI.MASK.PATCH_SIZES", (0.5, 1)),
    "aldi": _faster_rcnn("ALDI.MASK.PATCH_SIZES", (0.5,)),
    "soccer": _faster_rcnn("SOCCER.MASK.PATCH_SIZES", (0.5,)),
    "mrt": (
        choose_input_size,
        choose_limits,
        partial(choose_schedule, length=3.0),
    ),
}


def starting_config(method: str, device: str) -> Path:
    return SHIPPED_CONFIGS / budget_of(device).configs / f"{method}.yaml"


def usual_config(method: str) -> str:
    """The name of the config whose MODEL.WEIGHTS a method starts from, unless others are given."""
    return _ON_DINOV2.get(method, method)


def has_dinov2(weights: Weights | None) -> bool:
    return weights is not None and weights.config.get("MODEL.BACKBONE.NAME") == "DINOv2"


def recipe_for(method: str, weights: Weights | None) -> tuple[str, tuple[Step, ...]]:
    """The name of the config and the planning steps for a method, on the backbone of these weights."""
    if has_dinov2(weights) and method == FASTER_RCNN:  # which is ALDI++ with other augmentation of the pixels
        method = "aldi"
    if has_dinov2(weights) and method in _ON_DINOV2:
        return _ON_DINOV2[method], (choose_test_size, choose_limits, _choose_rate_drops)
    return method, RECIPES[method]


def _choose_rate_drops(plan: Plan) -> None:
    """The shipped schedule, stretched to a given number of steps."""
    solver = plan.cfg.SOLVER
    choose_steps(plan, solver.MAX_ITER, solver.WARMUP_ITERS, checkpoints=4, averages=16)
    drops = {int(share * solver.MAX_ITER) for share in _RATE_DROPS}
    plan.choose("SOLVER.STEPS", tuple(sorted(drops - {0})))
