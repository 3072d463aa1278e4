"""The steps by which `daod adapt` picks config values from the data and the device."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from ..checkpoint.settings import SIZE_KEYS
from ..config import apply_overrides
from ..data import Domains
from ..engine.fitting import object_limits
from ..engine.resolution import box_sizes, image_sizes, learnable_size

_LEAST_SHORT_SIDE = 128  # below it the coarser maps are all border
_SMALL_OBJECT = 16  # the side, in pixels, that three objects in four should reach
_MAX_ELONGATION = 4.0


@dataclass(frozen=True)
class Budget:
    """What a kind of device can afford.

    Args:
        configs: the folder of the shipped configs to start from.
        short_sides: the usual one, and the one for very small objects.
        epochs: passes over the source.
        steps: the least and the most.
    """

    configs: str
    short_sides: tuple[int, int]
    epochs: float
    steps: tuple[int, int]


def budget_of(device: str) -> Budget:
    if device.startswith("cuda"):
        return Budget("short", (640, 1024), 27, (2000, 20_000))
    return Budget("quick", (360, 480), 4.5, (2000, 6000))


@dataclass
class Plan:
    """The choices so far, which each planning step reads and adds to.

    Args:
        cfg: the config, which holds every choice as soon as it is made.
        domains: the data.
        fixed: values that stay: the user's, a trained model's, or those of the run that is resumed.
        minutes: the time that the run may take, if the user has set one.
        chosen: the value of each key that a step has considered, fixed or not.
    """

    cfg: CfgNode
    domains: Domains
    fixed: Mapping[str, Any]
    minutes: float | None = None
    chosen: dict[str, Any] = field(default_factory=dict)

    @property
    def budget(self) -> Budget:
        return budget_of(self.cfg.MODEL.DEVICE)

    def choose(self, key: str, value: Any) -> Any:
        """Set a key unless it is fixed, and return the value that holds."""
        self.chosen[key] = self.fixed.get(key, value)
        apply_overrides(self.cfg, [key, self.chosen[key]])
        return self.chosen[key]

    def box_sizes(self) -> np.ndarray:
        """[M, 2]: the source boxes' widths and heights at the test size."""
        return box_sizes(self.domains.source, self.cfg.INPUT.MIN_SIZE_TEST, self.cfg.INPUT.MAX_SIZE_TEST)


Step = Callable[[Plan], None]


def _lower_quartile_side(boxes: np.ndarray) -> float:
    return float(np.percentile(np.sqrt(boxes.prod(1)), 25))


def long_side(plan: Plan, short: int) -> int:
    """The limit that lets nearly all images have this short side."""
    sizes = image_sizes(plan.domains.source + plan.domains.target)
    return round(short * min(float(np.percentile(sizes.max(1) / sizes.min(1), 95)), _MAX_ELONGATION))


def choose_input_size(plan: Plan) -> None:
    source = plan.domains.source
    target = plan.domains.target
    sizes = image_sizes(source + target)
    share_of_short_side = _lower_quartile_side(box_sizes(source, short=1, long=int(sizes.max())))
    wanted = np.clip(_SMALL_OBJECT / share_of_short_side, *plan.budget.short_sides)
    native = min(np.median(image_sizes(side).min(1)) for side in (source, target) if side)
    short = plan.choose("INPUT.MIN_SIZE_TEST", max(int(min(wanted, native)), _LEAST_SHORT_SIDE))
    long = plan.choose("INPUT.MAX_SIZE_TEST", long_side(plan, short))

    # A batch is padded to its largest image, so only a large one keeps its shape under scale jitter.
    batch = plan.choose("SOLVER.IMS_PER_BATCH", plan.cfg.SOLVER.IMS_PER_BATCH)
    fifteenths = (12, 13, 14, 15) if batch >= 4 else (15,)
    plan.choose("INPUT.MIN_SIZE_TRAIN", tuple(round(short * count / 15) for count in fifteenths))
    plan.choose("INPUT.MAX_SIZE_TRAIN", long)
    if not any(key.startswith(SIZE_KEYS) for key in plan.fixed):
        for key, value in learnable_size(plan.cfg, plan.domains).items():
            plan.choose(key, value)


def _smallest_anchor(plan: Plan) -> int:
    """The power of two, from 8 to 32, that covers the lower quartile of the boxes."""
    return int(np.clip(2 ** math.ceil(math.log2(_lower_quartile_side(plan.box_sizes()))), 8, 32))


def choose_anchors(plan: Plan) -> None:
    smallest = _smallest_anchor(plan)
    widths, heights = plan.box_sizes().T
    flat, tall = np.percentile(heights / widths, [10, 90]).clip(0.125, 8).round(2).tolist()
    plan.choose("MODEL.ANCHOR_GENERATOR.SIZES", [[smallest * 2**level] for level in range(5)])
    plan.choose("MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS", [[min(flat, 0.5), 1.0, max(tall, 2.0)]])


def choose_mask_patches(plan: Plan, key: str, shares: tuple[float, ...]) -> None:
    """Patches of these shares of a small object's side. Larger ones would hide it whole."""
    plan.choose(key, tuple(round(share * _smallest_anchor(plan)) for share in shares))


def choose_limits(plan: Plan) -> None:
    for key, value in object_limits(plan.cfg, plan.domains).items():
        plan.choose(key, value)


def choose_schedule(plan: Plan, length: float = 1.0) -> None:
    """`length` is a factor on the number of steps."""
    solver = plan.cfg.SOLVER
    budget = plan.budget
    epoch = sum(map(len, plan.domains.source)) / solver.IMS_PER_BATCH
    usual_steps = np.clip(budget.epochs * epoch, *budget.steps)
    choose_steps(plan, int(round(usual_steps * length, -2)), solver.WARMUP_ITERS, checkpoints=10, averages=12)


def choose_steps(plan: Plan, steps: int, warm_up: int, checkpoints: int, averages: float) -> None:
    """The number of steps, and what follows it. The teacher averages over `steps / averages`."""
    steps = plan.choose("SOLVER.MAX_ITER", steps)
    plan.choose("SOLVER.WARMUP_ITERS", min(warm_up, steps // 10))
    plan.choose("SOLVER.CHECKPOINT_PERIOD", math.ceil(steps / checkpoints))
    plan.choose("TEACHER.EMA", round(max(1 - averages / steps, 0.5), 5))
