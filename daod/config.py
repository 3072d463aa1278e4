"""The config keys that daod adds to Detectron2's."""

import difflib
import functools
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from .errors import DaodError

SHIPPED_CONFIGS = Path(__file__).parent / "configs"


def add_daod_config(cfg: CfgNode) -> None:
    _add_trainer_config(cfg)
    _add_soccer_config(cfg)
    _add_aldi_config(cfg)
    _add_detr_config(cfg)
    _add_mrt_config(cfg)


def _add_trainer_config(cfg: CfgNode) -> None:
    # Detectron2 defaults that daod changes.
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    if torch.cuda.is_available():  # decoding large PNGs for a fast GPU takes a dozen cores
        cfg.DATALOADER.NUM_WORKERS = min(
            max(len(os.sched_getaffinity(0)) // torch.cuda.device_count() - 2, 2), 16
        )
    cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS = False
    cfg.DATALOADER.ASPECT_RATIO_GROUPING = False
    cfg.SOLVER.CLIP_GRADIENTS.CLIP_TYPE = "norm"  # of all gradients together, not of each tensor

    # The unlabelled domain. Here and in TRAIN and TEST an entry is a registered name or a path.
    cfg.DATASETS.TARGET = ()
    # (old, new) pairs of class names, for all labelled sets. Classes that end up with one name merge.
    cfg.DATASETS.RENAME = ()
    # The classes to train, by their new names. By default, all that have boxes in the source.
    cfg.DATASETS.CLASSES = ()

    # A training image that cannot be decoded is named and skipped. More than this many stop the run.
    cfg.DATALOADER.MAX_BAD_IMAGES = 10

    # Target images per step over all ranks; 0 means as many as SOLVER.IMS_PER_BATCH source images.
    cfg.SOLVER.TARGET_IMS_PER_BATCH = 0
    # Split each rank's batch into this many passes. The gradient stays the same and memory falls.
    cfg.SOLVER.ACCUMULATION_STEPS = 1
    # "SGD" or "AdamW", whose first beta is SOLVER.MOMENTUM.
    cfg.SOLVER.OPTIMIZER = "SGD"
    # (module name, factor) pairs: parameters inside a module of that name learn at that share of the rate.
    cfg.SOLVER.LR_FACTORS = ()
    # Stop after this many non-finite steps in a row. Each of them is skipped.
    cfg.SOLVER.MAX_SKIPPED_STEPS = 20

    # Fuse memory-bound parts of the step with torch.compile: "always", "never", or "auto", which does
    # so for GPU runs that are long enough to repay it.
    cfg.SOLVER.COMPILE = "auto"
    # On one GPU, replay training steps and test batches of a recurring shape as CUDA graphs.
    cfg.MODEL.CUDA_GRAPHS = True

    cfg.TEACHER = CfgNode()
    # After each step: teacher = EMA * teacher + (1 - EMA) * student.
    cfg.TEACHER.EMA = 0.9996
    # The share of SOLVER.MAX_ITER that trains on the source alone before the teacher is copied.
    cfg.TEACHER.BURN_IN = 0.0
    # At each checkpoint the teacher gets a label-free score on this many target images; 0 means never.
    cfg.TEACHER.SCORE_IMAGES = 200
    # If the last score is below the best by more than this share, the best teacher is delivered instead.
    # 1 always delivers the last.
    cfg.TEACHER.SCORE_TOLERANCE = 0.1

    # Which networks are scored on DATASETS.TEST.
    cfg.TEST.MODELS = ("teacher", "student")
    # Test images per pass and rank. Only images of one size share a pass.
    cfg.TEST.IMS_PER_BATCH = 4
    # Record scores, features and pictures before and after adaptation, and end with report.html.
    cfg.TEST.REPORT = True
    # Test in mixed precision on a GPU. A CPU tests in fp32.
    cfg.TEST.AMP = True

    # With INPUT.CROP.ENABLED: the share of images that is cropped, and short sides to resize to before.
    cfg.INPUT.CROP.PROB = 1.0
    cfg.INPUT.CROP.MIN_SIZES = ()

    # The student's photometric augmentation in each domain. The teacher sees none.
    for domain in ("SOURCE_AUG", "TARGET_AUG"):
        aug = cfg.INPUT[domain] = CfgNode()
        aug.JITTER_PROB = 0.0
        aug.JITTER = (0.4, 0.4, 0.4, 0.1)  # brightness, contrast, saturation, hue, as in torchvision
        aug.GREY_PROB = 0.0
        aug.BLUR_PROB = 0.0
        aug.BLUR_SIGMA = (0.1, 2.0)  # range, in pixels
    # Before that, this share of source images takes the colour, contrast and noise of a target image.
    cfg.INPUT.SOURCE_AUG.TARGET_STYLE_PROB = 0.0


def _add_soccer_config(cfg: CfgNode) -> None:
    soccer = cfg.SOCCER = CfgNode()
    # δ: teacher detections with at least this score become pseudo labels.
    soccer.PSEUDO_THRESHOLD = 0.8
    # τ: the overlap at which detections of the two views form an Inter-CCR pair.
    soccer.INTER_IOU = 0.75
    # Detections per view that may be paired.
    soccer.INTER_DETECTIONS = 100
    # The Huber loss's σ follows the mean box error down to this value.
    soccer.MIN_SIGMA = 0.6

    soccer.MASK = CfgNode()
    # "complementary", "independent" (the paper's dual stochastic masks) or "single" (one view, MIC).
    soccer.MASK.MODE = "complementary"
    # b, in pixels. With several sizes, each image draws one.
    soccer.MASK.PATCH_SIZES = (32,)
    # r: the share of patches that the first view hides.
    soccer.MASK.RATIO = 0.5

    # Eq. 15, term by term. A module whose weights are all 0 is not run.
    soccer.LOSS_WEIGHTS = CfgNode()
    soccer.LOSS_WEIGHTS.SUPERVISED = 1.0
    soccer.LOSS_WEIGHTS.INTRA_CLS = 1.0
    soccer.LOSS_WEIGHTS.INTRA_REG = 1.0
    soccer.LOSS_WEIGHTS.INTER_CLS = 1.0
    soccer.LOSS_WEIGHTS.INTER_REG = 1.0
    soccer.LOSS_WEIGHTS.ADV_IMAGE = 1.0
    soccer.LOSS_WEIGHTS.ADV_INSTANCE = 1.0
    soccer.LOSS_WEIGHTS.ADV_CONSISTENCY = 1.0

    soccer.ALIGNMENT = CfgNode()
    # Widths of the discriminators.
    soccer.ALIGNMENT.IMAGE_HIDDEN = 512
    soccer.ALIGNMENT.INSTANCE_HIDDEN = 1024
    # Factors of the reversed gradient that each discriminator sends into the detector.
    soccer.ALIGNMENT.IMAGE_REVERSAL = 0.025
    soccer.ALIGNMENT.INSTANCE_REVERSAL = 0.1
    # The consistency term's gradient into the detector, unreversed, relative to those factors.
    soccer.ALIGNMENT.CONSISTENCY_GRADIENT = 0.1


def _add_aldi_config(cfg: CfgNode) -> None:
    aldi = cfg.ALDI = CfgNode()
    # Teacher detections with at least this score steer the sampling of anchors and ROIs.
    aldi.PSEUDO_THRESHOLD = 0.8
    # Source images per step of the burn-in; 0 means SOLVER.IMS_PER_BATCH.
    aldi.BURN_IN_IMS_PER_BATCH = 0
    # Rectangles of noise on the source: probability, least and most area, least and most aspect ratio.
    aldi.ERASURES = ((0.7, 0.05, 0.2, 0.3, 3.3), (0.5, 0.02, 0.2, 0.1, 6.0), (0.3, 0.02, 0.2, 0.05, 8.0))
    # Black patches on the target: their side in pixels (each image draws one), and their share.
    aldi.MASK = CfgNode()
    aldi.MASK.PATCH_SIZES = (32,)
    aldi.MASK.RATIO = 0.5

    # After the burn-in, whose supervised loss has the weight 1.
    aldi.LOSS_WEIGHTS = CfgNode()
    for name in ("SUPERVISED", "RPN_CLS", "RPN_REG", "ROI_CLS", "ROI_REG"):
        aldi.LOSS_WEIGHTS[name] = 0.5


def _add_detr_config(cfg: CfgNode) -> None:
    detr = cfg.MODEL.DETR = CfgNode()
    # Set from the data when training.
    detr.NUM_CLASSES = 80
    # The backbone's maps, finest first. Levels beyond them are made by strided convolutions.
    detr.IN_FEATURES = ("res3", "res4", "res5")
    detr.NUM_LEVELS = 4
    # The transformer.
    detr.WIDTH = 256
    detr.FEEDFORWARD = 1024
    detr.NUM_HEADS = 8
    detr.NUM_POINTS = 4
    detr.ENCODER_LAYERS = 6
    detr.DECODER_LAYERS = 6
    detr.NUM_QUERIES = 300
    detr.DROPOUT = 0.1
    # Weights in both the matching cost and the loss, which is the mean over the decoder's layers.
    detr.CLASS_WEIGHT = 2.0
    detr.L1_WEIGHT = 5.0
    detr.GIOU_WEIGHT = 2.0


def _add_mrt_config(cfg: CfgNode) -> None:
    mrt = cfg.MRT = CfgNode()
    # Pseudo labels that overlap a better one by more than this are dropped, whatever their class.
    mrt.PSEUDO_NMS_IOU = 0.7

    # One value for each stage: source-only, MAE, teaching.
    mrt.STAGES = CfgNode()
    # An epoch, here and below, is SOLVER.MAX_ITER divided by this sum. A stage of 0 is skipped.
    mrt.STAGES.EPOCHS = (50, 40, 80)
    # Shares of SOLVER.BASE_LR.
    mrt.STAGES.LR_FACTORS = (1.0, 1.0, 1.0)
    # The epoch of each stage after which its rate is multiplied by SOLVER.GAMMA; 0 means never.
    mrt.STAGES.LR_DROPS = (40, 30, 0)

    mrt.MAE = CfgNode()
    # λ_mask, and the share of cells hidden on each level.
    mrt.MAE.WEIGHT = 1.0
    mrt.MAE.RATIO = 0.8
    # Whose features are rebuilt: "target", "source" or "both".
    mrt.MAE.DATA = "target"
    # λ_mask while teaching: "hard" (0 after TEACHING_EPOCHS), "linear" (0 at the end) or "none".
    mrt.MAE.DECAY = "hard"
    mrt.MAE.TEACHING_EPOCHS = 10
    # The MAE decoder's depth, and the height and width of its query table, stretched over each image.
    mrt.MAE.LAYERS = 2
    mrt.MAE.QUERY_GRID = (21, 42)

    # Each class's δ starts at START. If DYNAMIC, each teaching epoch ends with
    # δ = MOMENTUM * δ + (1 - MOMENTUM) * SCALE * sqrt(mean score on the source), kept in [MIN, MAX].
    mrt.THRESHOLD = CfgNode()
    mrt.THRESHOLD.DYNAMIC = True
    mrt.THRESHOLD.START = 0.3
    mrt.THRESHOLD.MOMENTUM = 0.9
    mrt.THRESHOLD.SCALE = 0.5
    mrt.THRESHOLD.MIN = 0.25
    mrt.THRESHOLD.MAX = 0.45

    mrt.RETRAIN = CfgNode()
    # Teaching epochs between resets of the student; 0 means none.
    mrt.RETRAIN.PERIOD = 40
    # Among "backbone", "encoder", "decoder" and "heads" (with the queries and their reference points).
    mrt.RETRAIN.PARTS = ("backbone", "encoder", "heads")
    # The weights after the "mae" stage, after the "source" stage, or the run's "initial" ones.
    mrt.RETRAIN.WEIGHTS = "mae"

    mrt.LOSS_WEIGHTS = CfgNode()
    mrt.LOSS_WEIGHTS.SUPERVISED = 1.0
    mrt.LOSS_WEIGHTS.PSEUDO_CLASS = 1.0
    mrt.LOSS_WEIGHTS.PSEUDO_BOX = 0.0
    mrt.LOSS_WEIGHTS.ADV_BACKBONE = 0.3
    mrt.LOSS_WEIGHTS.ADV_ENCODER = 1.0
    mrt.LOSS_WEIGHTS.ADV_DECODER = 1.0


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_daod_config(cfg)
    return cfg


def load_config(path: str | Path, overrides: Sequence[Any] = (), base: CfgNode | None = None) -> CfgNode:
    """`base` or the defaults, then a YAML file with its _BASE_ files, then KEY VALUE pairs."""
    cfg = default_config() if base is None else base.clone()
    try:
        from_file = dict(flatten(CfgNode.load_yaml_with_base(str(path), allow_unsafe=False)))
    except (OSError, ValueError, AssertionError, RecursionError, yaml.YAMLError) as error:
        raise DaodError(f"config {path}: {' '.join(str(error).split())}") from error
    except (TypeError, AttributeError) as error:
        raise DaodError(f"config {path}: expected a YAML mapping of config keys") from error
    apply_overrides(cfg, as_overrides(from_file))
    apply_overrides(cfg, overrides)
    return cfg


def as_overrides(settings: Mapping[str, Any]) -> list[Any]:
    """KEY VALUE pairs in one list, as on a command line."""
    return [item for pair in settings.items() for item in pair]


def apply_overrides(cfg: CfgNode, overrides: Sequence[Any]) -> None:
    if len(overrides) % 2:
        raise DaodError(f"overrides must be KEY VALUE pairs after all flags, got: {list(overrides)}")
    known = dict(flatten(cfg))
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        if key not in known:
            similar = "".join(
                f"; did you mean {name}?" for name in difflib.get_close_matches(key, known, 1, 0.8)
            )
            raise DaodError(f"unknown config key {key}{similar}")
        try:
            cfg.merge_from_list([key, _as_type_of(known[key], value)])
        except (ValueError, AssertionError) as error:
            raise DaodError(f"{key} needs a value like {known[key]!r}, not {value!r}") from error


def _as_type_of(current: Any, value: Any) -> Any:
    """Accept what people type and YACS refuses: 0 for 0.0, true, one item for a tuple, a folder named 1."""
    decoded = CfgNode._decode_cfg_value(value)
    if isinstance(current, str):
        return repr(decoded if isinstance(decoded, str) else "" if value is None else str(value))
    if isinstance(current, bool) and decoded in ("true", "false"):
        return decoded == "true"
    if isinstance(current, float) and type(decoded) is int:
        return float(decoded)
    if isinstance(current, tuple) and not isinstance(decoded, tuple | list):
        return () if decoded is None else (decoded,)
    return decoded


def lookup(cfg: CfgNode, key: str) -> Any:
    """The value of a dotted key."""
    return functools.reduce(operator.getitem, key.split("."), cfg)


def flatten(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value."""
    for name, value in node.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def require_choice(cfg: CfgNode, key: str, choices: Sequence[Any]) -> None:
    if (value := lookup(cfg, key)) not in choices:
        raise DaodError(f"{key} is {value!r}, but daod supports only {', '.join(map(repr, choices))}")
