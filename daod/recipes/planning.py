"""The config that `daod adapt` picks from the data and the device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode

from ..config import SHIPPED_CONFIGS
from ..data import Dataset, Domains


@dataclass(frozen=True)
class Recipe:
    teaching_cost: float  # of a step with the target, in steps without
    gib_per_megapixel: float  # of GPU memory, for one source and one target image
    length: float = 1.0  # a factor on the number of steps


RECIPES = {
    "default": Recipe(2.2, 1.3),
    "aldi": Recipe(2.5, 1.3),
    "soccer": Recipe(4.0, 2.8),
    "mrt": Recipe(2.8, 4.5, length=3.0),
}


@dataclass(frozen=True)
class _Budget:
    configs: str
    short_sides: tuple[int, int]  # usually, and for very small objects
    epochs: float
    steps: tuple[int, int]


_GPU, _CPU = (
    _Budget("short", (640, 1024), 27, (2000, 20_000)),
    _Budget("quick", (360, 480), 4.5, (2000, 6000)),
)
_LEAST_SHORT_SIDE = 128  # below it the coarser maps are all border
_SMALL_OBJECT = 16  # the side, in pixels, that three objects in four should reach


def starting_config(method: str, device: str) -> Path:
    return SHIPPED_CONFIGS / _budget(device).configs / f"{method}.yaml"


def _budget(device: str) -> _Budget:
    return _GPU if device.startswith("cuda") else _CPU


def _box_sides(source: Sequence[Dataset]) -> np.ndarray:
    """[M, 2]: widths and heights, as shares of their image's short side."""
    parts = [
        ((d.boxes[:, 2:] - d.boxes[:, :2]) / d.sizes.min(1)[d.box_images, None])[~d.crowd] for d in source
    ]
    return np.concatenate(parts)


def choices(cfg: CfgNode, method: str, domains: Domains, given: dict[str, Any]) -> dict[str, Any]:
    """Values for config keys. Those that the user has `given` stay, and the others follow from them."""
    budget, recipe, chosen = _budget(cfg.MODEL.DEVICE), RECIPES[method], dict[str, Any]()

    def choose(key: str, value: Any) -> Any:
        return chosen.setdefault(key, given.get(key, value))

    sides = _box_sides(domains.source)
    small = float(np.percentile(np.sqrt(sides.prod(1)), 25))
    sizes = np.concatenate([dataset.sizes for dataset in domains.source + domains.target])
    native = min(
        np.median(np.concatenate([d.sizes.min(1) for d in side])) for side in (domains.source, domains.target)
    )
    wanted = np.clip(_SMALL_OBJECT / small, *budget.short_sides)
    short = choose("INPUT.MIN_SIZE_TEST", max(int(min(wanted, native)), _LEAST_SHORT_SIDE))
    elongation = min(float(np.percentile(sizes.max(1) / sizes.min(1), 95)), 4.0)
    long = choose("INPUT.MAX_SIZE_TEST", round(short * elongation))
    batch = choose("SOLVER.IMS_PER_BATCH", cfg.SOLVER.IMS_PER_BATCH)
    # A batch is padded to its largest image, so only a large one keeps its shape under scale jitter.
    choose(
        "INPUT.MIN_SIZE_TRAIN", tuple(round(short * n / 15) for n in (range(12, 16) if batch >= 4 else [15]))
    )
    choose("INPUT.MAX_SIZE_TRAIN", long)

    if method != "mrt":
        anchor = int(np.clip(2 ** math.ceil(math.log2(small * short)), 8, 32))
        flat, tall = np.percentile(sides[:, 1] / sides[:, 0], [10, 90]).clip(0.125, 8).round(2).tolist()
        choose("MODEL.ANCHOR_GENERATOR.SIZES", [[anchor * 2**level] for level in range(5)])
        choose("MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS", [[min(flat, 0.5), 1.0, max(tall, 2.0)]])
        patches = (anchor // 2, anchor) if method == "default" else (anchor,)
        choose(f"{cfg.MODEL.META_ARCHITECTURE}.MASK.PATCH_SIZES", patches)
    fullest = max(int(np.bincount(dataset.box_images).max()) for dataset in domains.source)
    choose("TEST.DETECTIONS_PER_IMAGE", int(np.clip(fullest, 100, 1000)))

    epoch = sum(map(len, domains.source)) / batch
    steps = choose(
        "SOLVER.MAX_ITER", int(round(np.clip(budget.epochs * epoch, *budget.steps) * recipe.length, -2))
    )
    choose("SOLVER.WARMUP_ITERS", min(cfg.SOLVER.WARMUP_ITERS, steps // 10))
    choose("SOLVER.CHECKPOINT_PERIOD", math.ceil(steps / 10))
    choose("TEACHER.EMA", round(max(1 - 12 / steps, 0.5), 5))
    if budget is _GPU:
        upright = (sizes[:, 0] > sizes[:, 1]).mean()
        megapixels = long * (long if 0 < upright < 1 else short) / 1e6
        spare_gib = torch.cuda.get_device_properties(cfg.MODEL.DEVICE).total_memory / 2**30 - 3
        fitting = max(spare_gib / (recipe.gib_per_megapixel * megapixels), 1)
        choose(
            "SOLVER.ACCUMULATION_STEPS",
            min(n for n in range(1, batch + 1) if not batch % n and batch / n <= fitting),
        )
    return chosen
