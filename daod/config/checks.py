"""Config mistakes that must fail before any data is read.

The `require_` functions take dotted keys. A section stands for all of its keys.
"""

import math
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, ROI_HEADS_REGISTRY

from ..errors import DaodError
from .keys import registered_parts
from .loading import flatten, lookup

_CHOICES: dict[str, list[Any]] = {
    "SOLVER.OPTIMIZER": ["SGD", "AdamW", "Muon"],
    "SOLVER.COMPILE": ["auto", "always", "never"],
    "INPUT.FORMAT": ["RGB", "BGR"],
    "INPUT.RANDOM_FLIP": ["horizontal", "vertical", "none"],
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": ["norm"],
    # Detectron2 features that this trainer lacks are refused, not ignored.
    "MODEL.MASK_ON": [False],
    "MODEL.KEYPOINT_ON": [False],
    "MODEL.LOAD_PROPOSALS": [False],
    "DATALOADER.SAMPLER_TRAIN": ["TrainingSampler"],
    "DATALOADER.ASPECT_RATIO_GROUPING": [False],
    "SOLVER.REFERENCE_WORLD_SIZE": [0],
    "TEST.AUG.ENABLED": [False],
    "TEST.PRECISE_BN.ENABLED": [False],
}
_REGISTRIES = {
    "MODEL.META_ARCHITECTURE": META_ARCH_REGISTRY,
    "MODEL.BACKBONE.NAME": BACKBONE_REGISTRY,
    "MODEL.ROI_HEADS.NAME": ROI_HEADS_REGISTRY,
}


def validate(cfg: CfgNode) -> None:
    """Check the trainer's keys, and those of each registered part that has a `check_config`."""
    _check_numbers(cfg)
    _check_views(cfg)
    for key, choices in _CHOICES.items():
        require_choice(cfg, key, choices)
    for key, registry in _REGISTRIES.items():
        require_choice(cfg, key, sorted(name for name, _ in registry))
    require_some_of(cfg, "TEST.MODELS", ["teacher", "student"])
    require_rows(cfg, "DATASETS.RENAME", (str, str), example="[['pedestrian', 'person']]")
    require_rows(cfg, "DATASETS.STREAMS", (str, str), example="[['labelled_target', 'few.json']]")
    require_rows(cfg, "SOLVER.LR_FACTORS", (str, Real), example="[['backbone', 0.1]]")
    if any(name in ("source", "target") for name, _ in cfg.DATASETS.STREAMS):
        raise DaodError("DATASETS.STREAMS is for further streams: use DATASETS.TRAIN and DATASETS.TARGET")
    if not all(isinstance(name, str) for name in cfg.DATASETS.CLASSES):
        raise DaodError("DATASETS.CLASSES must list names; put numbers in quotes")
    _check_device(cfg.MODEL.DEVICE)
    for part in registered_parts():
        if hasattr(part, "check_config"):
            part.check_config(cfg)


def _check_device(name: str) -> None:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise DaodError(f"MODEL.DEVICE must be cpu, cuda or a GPU such as cuda:1, not {name!r}") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise DaodError("MODEL.DEVICE is cuda, but PyTorch sees no GPU: set MODEL.DEVICE cpu")
    if device.type == "cuda" and device.index and device.index >= torch.cuda.device_count():
        raise DaodError(f"MODEL.DEVICE is {name}, but the last GPU is cuda:{torch.cuda.device_count() - 1}")


def _check_numbers(cfg: CfgNode) -> None:
    require_between(cfg, 0, 1, "TEACHER.EMA", "TEACHER.BURN_IN", "TEACHER.SCORE_TOLERANCE")
    require_between(cfg, 0, 1, "INPUT.SOURCE_AUG.TARGET_STYLE_PROB", "INPUT.CROP.PROB")
    require_between(cfg, 0, 1, "MODEL.ROI_HEADS.SCORE_THRESH_TEST")
    for aug in ("INPUT.SOURCE_AUG", "INPUT.TARGET_AUG"):
        require_between(cfg, 0, 1, *(f"{aug}.{name}" for name in ("JITTER_PROB", "GREY_PROB", "BLUR_PROB")))
        require_between(cfg, 0, 1, f"{aug}.JITTER")
        require_between(cfg, 0.01, 100, f"{aug}.BLUR_SIGMA")
        require_length(cfg, 4, f"{aug}.JITTER")
        require_length(cfg, 2, f"{aug}.BLUR_SIGMA")
    require_at_least(cfg, 0, "SOLVER.BASE_LR", "SOLVER.TARGET_IMS_PER_BATCH", "TEACHER.SCORE_IMAGES")
    require_at_least(cfg, -1, "DATALOADER.NUM_WORKERS")
    require_at_least(cfg, 0, "DATALOADER.MAX_BAD_IMAGES", "DATALOADER.CACHE_GIB")
    require_at_least(cfg, 1, "SOLVER.MAX_ITER", "SOLVER.IMS_PER_BATCH", "SOLVER.ACCUMULATION_STEPS")
    require_at_least(cfg, 1, "SOLVER.CHECKPOINT_PERIOD", "SOLVER.MAX_SKIPPED_STEPS")
    require_at_least(cfg, 1, "TEACHER.LABELLED_IMAGES", "TEST.IMS_PER_BATCH", "TEST.DETECTIONS_PER_IMAGE")


def _check_views(cfg: CfgNode) -> None:
    require_between(cfg, 28, 4096, "INPUT.VIEWS.SIZE")
    for name in ("SCALES", "TARGET_SCALES") if cfg.INPUT.VIEWS.TARGET_SCALES else ("SCALES",):
        require_between(cfg, 0.05, 20, f"INPUT.VIEWS.{name}")
        require_length(cfg, 2, f"INPUT.VIEWS.{name}")
    require_between(cfg, 0, 1, "INPUT.VIEWS.SHRINK_PROB", "INPUT.VIEWS.NEIGHBOUR_PROB")
    require_at_least(cfg, 0, "INPUT.VIEWS.SOURCE_COUNT", "INPUT.VIEWS.TARGET_COUNT")


def validate_batch(cfg: CfgNode, ranks: int) -> None:
    for key in ("SOLVER.IMS_PER_BATCH", "SOLVER.TARGET_IMS_PER_BATCH"):
        require_even_split(cfg, key, ranks)


def require_even_split(cfg: CfgNode, key: str, ranks: int) -> None:
    """For a batch size, which every rank and pass must get an equal share of."""
    if lookup(cfg, key) % (ranks * cfg.SOLVER.ACCUMULATION_STEPS):
        raise DaodError(
            f"{key} ({lookup(cfg, key)}) must be a multiple of the ranks ({ranks}) times "
            f"SOLVER.ACCUMULATION_STEPS ({cfg.SOLVER.ACCUMULATION_STEPS})"
        )


def _settings(cfg: CfgNode, keys: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for key in keys:
        yield from flatten({key: lookup(cfg, key)})


def require_between(cfg: CfgNode, low: float, high: float, *keys: str) -> None:
    """A tuple must have items, and is checked item by item."""
    for key, value in _settings(cfg, keys):
        items = value if isinstance(value, tuple | list) else [value]
        if not items or not all(isinstance(item, int | float) and low <= item <= high for item in items):
            allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise DaodError(f"{key} must be {allowed}, not {value}")


def require_at_least(cfg: CfgNode, low: float, *keys: str) -> None:
    require_between(cfg, low, math.inf, *keys)


def require_length(cfg: CfgNode, length: int, *keys: str) -> None:
    for key, value in _settings(cfg, keys):
        if len(value) != length:
            raise DaodError(f"{key} needs {length} numbers, not {value}")


def require_choice(cfg: CfgNode, key: str, choices: Sequence[Any]) -> None:
    value = lookup(cfg, key)
    if value not in choices:
        raise DaodError(f"{key} is {value!r}, but daod supports only {', '.join(map(repr, choices))}")


def require_some_of(cfg: CfgNode, key: str, names: list[str]) -> None:
    value = lookup(cfg, key)
    if not value or any(name not in names for name in value):
        raise DaodError(f"{key} must list some of {names}, not {value}")


def require_rows(cfg: CfgNode, key: str, types: Sequence[type], example: str) -> None:
    """For a list of rows, each with one item of each of these types."""
    for row in lookup(cfg, key):
        is_row = isinstance(row, tuple | list) and len(row) == len(types)
        if not (is_row and all(map(isinstance, row, types))):
            raise DaodError(f"{key} must be a list like {example}")
