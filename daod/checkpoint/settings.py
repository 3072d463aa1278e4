"""The config keys that follow the weights, so that a trained model stays the model that it was."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY

from ..config import apply_overrides, default_config, flatten
from ..errors import DaodError
from ..methods import detector_config
from .weight_files import Weights

logger = logging.getLogger(__name__)

# Every key under MODEL describes the detector, but for these, which describe a run or how it learns.
_OF_THE_RUN = re.compile(
    r"^MODEL\.(DEVICE|WEIGHTS|CUDA_GRAPHS|META_ARCHITECTURE|DETECTOR)$"
    r"|\.(NUM_CLASSES|FREEZE_AT|DROPOUT|PRIOR_PROB|BOUNDARY_THRESH|PROPOSAL_APPEND_GT|TRAIN_ON_PRED_BOXES)$"
    r"|\.(IOU_THRESHOLDS|IOU_LABELS|BATCH_SIZE_PER_IMAGE|POSITIVE_FRACTION)$"
    r"|LOSS|SMOOTH_L1|_WEIGHT$"
)
TEST_SIZE_KEYS = ("INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST")
# Prefixes of all keys that set the scale at which the detector sees an image.
SIZE_KEYS = ("INPUT.MIN_SIZE_", "INPUT.MAX_SIZE_", "INPUT.CROP.")
# What a detector's outputs mean. Other values can fit the same tensors, and training may change them.
_GEOMETRY = (
    "MODEL.ANCHOR_GENERATOR.",
    "MODEL.RPN.BBOX_REG_WEIGHTS",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS",
    "MODEL.ROI_BOX_HEAD.POOLER_",
    "MODEL.RETINANET.BBOX_REG_WEIGHTS",
    "MODEL.DETR.NUM_HEADS",
    "MODEL.DETR.NUM_POINTS",
)


def describes_detector(key: str) -> bool:
    if key.startswith("MODEL."):
        return not _OF_THE_RUN.search(key)
    return key.startswith(SIZE_KEYS) or key in ("TEST.DETECTIONS_PER_IMAGE", "TEST.CPU_AMP")


def detector_name(cfg: CfgNode) -> str:
    return detector_config(cfg).MODEL.META_ARCHITECTURE


def trained_detector(weights: Weights) -> str | None:
    """The meta-architecture of the detector in a daod file, if this process knows it."""
    architecture = weights.config.get("MODEL.META_ARCHITECTURE")
    if architecture not in META_ARCH_REGISTRY:
        return None
    cfg = default_config()
    cfg.MODEL.META_ARCHITECTURE = architecture
    cfg.MODEL.DETECTOR = weights.config.get("MODEL.DETECTOR", "")
    return detector_name(cfg)


def same_detector(first: str, second: str) -> bool:
    """Detectron2's Faster R-CNN and daod's take each other's weights."""
    return first == second or {first, second} == {"GeneralizedRCNN", "PaddedRCNN"}


def detector_setting(cfg: CfgNode, weights: Weights) -> dict[str, str]:
    """The key that makes the config build the weights' kind of detector, unless it does so or is given."""
    trained = trained_detector(weights)
    if trained is None or same_detector(trained, detector_name(cfg)):
        return {}
    is_method = detector_name(cfg) != cfg.MODEL.META_ARCHITECTURE
    key = "MODEL.DETECTOR" if is_method else "MODEL.META_ARCHITECTURE"
    return {} if key in cfg.GIVEN_KEYS else {key: trained}


def followed_settings(cfg: CfgNode, weights: Weights) -> dict[str, Any]:
    """The weights' values for the keys that describe a detector, but for those that the user has given."""
    current = dict(flatten(cfg))
    followed = {
        key: value
        for key, value in weights.config.items()
        if key in current and describes_detector(key) and key not in cfg.GIVEN_KEYS
    }
    # The sizes belong together: the others are either the weights' too, or stay with the test size in hand.
    if "INPUT.MIN_SIZE_TEST" in cfg.GIVEN_KEYS:
        return {key: value for key, value in followed.items() if not key.startswith(SIZE_KEYS)}
    if all(followed.get(key) == current[key] for key in TEST_SIZE_KEYS):
        return {
            key: value
            for key, value in followed.items()
            if key in TEST_SIZE_KEYS or not key.startswith(SIZE_KEYS)
        }
    return followed


def evaluation_settings(weights: Weights) -> dict[str, Any]:
    """The values without which the weights' boxes are wrong, unless they are trained further."""
    settings = {key: value for key, value in weights.config.items() if key.startswith(_GEOMETRY)}
    if detector := trained_detector(weights):
        settings |= {"MODEL.META_ARCHITECTURE": detector, "MODEL.DETECTOR": ""}
    return settings


def with_settings(cfg: CfgNode, settings: Mapping[str, Any], reason: str) -> CfgNode:
    """A copy of the config with these values. The log names each change and its reason."""
    cfg = cfg.clone()
    cfg.defrost()
    current = dict(flatten(cfg))
    for key, value in settings.items():
        if key in current and _with_lists(current[key]) != _with_lists(value):
            logger.info("Setting %s to %s, %s", key, value, reason)
            apply_overrides(cfg, [key, value])
    return cfg


def with_defaults(cfg: CfgNode, settings: Mapping[str, Any], reason: str) -> CfgNode:
    """Like `with_settings`, but the keys that the user has given stay."""
    return with_settings(cfg, {key: settings[key] for key in settings if key not in cfg.GIVEN_KEYS}, reason)


def _with_lists(value: Any) -> Any:
    """A saved config has lists where the original had tuples."""
    return [_with_lists(item) for item in value] if isinstance(value, tuple | list) else value


def with_class_count(cfg: CfgNode, classes: Sequence[str]) -> CfgNode:
    cfg = cfg.clone()
    cfg.defrost()
    for name, node in cfg.MODEL.items():
        if isinstance(node, CfgNode) and "NUM_CLASSES" in node and name != "SEM_SEG_HEAD":
            node.NUM_CLASSES = len(classes)
    return cfg


def configure(cfg: CfgNode, classes: Sequence[str], weights: Weights | None) -> CfgNode:
    """A copy of the config with the number of classes, and the detector and input of the weights."""
    cfg = with_class_count(cfg, classes)
    if weights is None:
        return cfg
    settings = detector_setting(cfg, weights) | followed_settings(cfg, weights) | weights.settings
    cfg = with_settings(cfg, settings, "as the weights need")
    try:
        detector_config(cfg)
    except DaodError as error:
        raise DaodError(f"{weights.origin} does not fit: {error}") from error
    depth = weights.config.get("MODEL.RESNETS.DEPTH", cfg.MODEL.RESNETS.DEPTH)
    if depth != cfg.MODEL.RESNETS.DEPTH:
        raise DaodError(
            f"{weights.origin} does not fit: it is a ResNet-{depth}, "
            f"but MODEL.RESNETS.DEPTH is given as {cfg.MODEL.RESNETS.DEPTH}"
        )
    return cfg
