"""Config mistakes that must fail before any data is read."""

import math
from numbers import Real

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, ROI_HEADS_REGISTRY

from ..config import flatten, lookup, require_choice
from ..errors import DaodError
from .mrt.hooks import PARTS

_AUGS = ("INPUT.SOURCE_AUG", "INPUT.TARGET_AUG")
# (lowest, highest): keys, or prefixes of keys. Tuples are checked item by item.
_RANGES: dict[tuple[float, float], tuple[str, ...]] = {
    (0, 1): (
        *(f"TEACHER.{name}" for name in ("EMA", "BURN_IN", "SCORE_TOLERANCE")),
        "INPUT.SOURCE_AUG.TARGET_STYLE_PROB",
        "ALDI.PSEUDO_THRESHOLD",
        "ALDI.MASK.RATIO",
        "SOCCER.PSEUDO_THRESHOLD",
        "SOCCER.INTER_IOU",
        "SOCCER.MASK.RATIO",
        "MRT.THRESHOLD.",
        "MRT.PSEUDO_NMS_IOU",
        "MRT.MAE.RATIO",
        "MODEL.DETR.DROPOUT",
        "INPUT.CROP.PROB",
        "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
        *(f"{aug}.{name}" for aug in _AUGS for name in ("JITTER", "GREY_PROB", "BLUR_PROB")),
    ),
    (0, math.inf): (
        "SOLVER.BASE_LR",
        "SOLVER.TARGET_IMS_PER_BATCH",
        "DATALOADER.NUM_WORKERS",
        "DATALOADER.MAX_BAD_IMAGES",
        "TEACHER.SCORE_IMAGES",
        "ALDI.BURN_IN_IMS_PER_BATCH",
        "ALDI.LOSS_WEIGHTS.",
        "SOCCER.LOSS_WEIGHTS.",
        "SOCCER.MIN_SIGMA",
        "MRT.LOSS_WEIGHTS.",
        "MRT.STAGES.",
        "MRT.MAE.WEIGHT",
        "MRT.MAE.TEACHING_EPOCHS",
        "MRT.RETRAIN.PERIOD",
    ),
    (0.01, 100): tuple(f"{aug}.BLUR_SIGMA" for aug in _AUGS),
    (1, math.inf): (
        "SOLVER.MAX_ITER",
        "SOLVER.IMS_PER_BATCH",
        "SOLVER.ACCUMULATION_STEPS",
        "SOLVER.CHECKPOINT_PERIOD",
        "SOLVER.MAX_SKIPPED_STEPS",
        "TEST.IMS_PER_BATCH",
        "TEST.DETECTIONS_PER_IMAGE",
        "SOCCER.INTER_DETECTIONS",
        "SOCCER.MASK.PATCH_SIZES",
        "ALDI.MASK.PATCH_SIZES",
        "MRT.MAE.LAYERS",
        "MRT.MAE.QUERY_GRID",
        *(f"MODEL.DETR.{name}" for name in ("NUM_", "WIDTH", "FEEDFORWARD", "ENCODER_", "DECODER_")),
    ),
}
_LENGTHS = {
    **{f"{aug}.{name}": length for aug in _AUGS for name, length in (("JITTER", 4), ("BLUR_SIGMA", 2))},
    **{f"MRT.STAGES.{name}": 3 for name in ("EPOCHS", "LR_FACTORS", "LR_DROPS")},
    "MRT.MAE.QUERY_GRID": 2,
}
# Lists of rows: the types in a row, and an example.
_TABLES: dict[str, tuple[tuple[type, ...], str]] = {
    "ALDI.ERASURES": ((Real,) * 5, "[[0.7, 0.05, 0.2, 0.3, 3.3]]"),
    "DATASETS.RENAME": ((str, str), "[['pedestrian', 'person']]"),
    "SOLVER.LR_FACTORS": ((str, Real), "[['backbone', 0.1]]"),
}
_REGISTRIES = {
    "MODEL.META_ARCHITECTURE": META_ARCH_REGISTRY,
    "MODEL.BACKBONE.NAME": BACKBONE_REGISTRY,
    "MODEL.ROI_HEADS.NAME": ROI_HEADS_REGISTRY,
}
_SUBSETS = {"TEST.MODELS": ["teacher", "student"], "MRT.RETRAIN.PARTS": list(PARTS)}
_CHOICES: dict[str, list[object]] = {
    "SOCCER.MASK.MODE": ["complementary", "independent", "single"],
    "MRT.MAE.DATA": ["target", "source", "both"],
    "MRT.MAE.DECAY": ["hard", "linear", "none"],
    "MRT.RETRAIN.WEIGHTS": ["mae", "source", "initial"],
    "SOLVER.OPTIMIZER": ["SGD", "AdamW"],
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


def validate(cfg: CfgNode) -> None:
    for key, value in flatten(cfg):
        items = value if isinstance(value, tuple | list) else [value]
        for (low, high), prefixes in _RANGES.items():
            if key.startswith(prefixes) and not (items and all(_within(item, low, high) for item in items)):
                allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
                raise DaodError(f"{key} must be {allowed}, not {value}")
    for key, length in _LENGTHS.items():
        if len(lookup(cfg, key)) != length:
            raise DaodError(f"{key} needs {length} numbers, not {lookup(cfg, key)}")
    for key, choices in _CHOICES.items():
        require_choice(cfg, key, choices)
    for key, registry in _REGISTRIES.items():
        require_choice(cfg, key, sorted(name for name, _ in registry))
    for key, names in _SUBSETS.items():
        if not lookup(cfg, key) or any(name not in names for name in lookup(cfg, key)):
            raise DaodError(f"{key} must list some of {names}, not {lookup(cfg, key)}")
    for key, (types, example) in _TABLES.items():
        if not all(_is_row(item, types) for item in lookup(cfg, key)):
            raise DaodError(f"{key} must be a list like {example}")
    if any(min(erasure) <= 0 for erasure in cfg.ALDI.ERASURES):
        raise DaodError("ALDI.ERASURES must hold positive numbers")
    if not all(isinstance(name, str) for name in cfg.DATASETS.CLASSES):
        raise DaodError("DATASETS.CLASSES must list names; put numbers in quotes")
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        raise DaodError("MODEL.DEVICE is cuda, but PyTorch sees no GPU: set MODEL.DEVICE cpu")


def _is_row(item: object, types: tuple[type, ...]) -> bool:
    return isinstance(item, tuple | list) and len(item) == len(types) and all(map(isinstance, item, types))


def _within(value: object, low: float, high: float) -> bool:
    return isinstance(value, int | float) and low <= value <= high


def validate_batch(cfg: CfgNode, ranks: int) -> None:
    for key in ("SOLVER.IMS_PER_BATCH", "SOLVER.TARGET_IMS_PER_BATCH", "ALDI.BURN_IN_IMS_PER_BATCH"):
        if lookup(cfg, key) % (ranks * cfg.SOLVER.ACCUMULATION_STEPS):
            raise DaodError(
                f"{key} ({lookup(cfg, key)}) must be a multiple of the ranks ({ranks}) times "
                f"SOLVER.ACCUMULATION_STEPS ({cfg.SOLVER.ACCUMULATION_STEPS})"
            )
