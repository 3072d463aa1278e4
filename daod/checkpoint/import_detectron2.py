"""Converting a Faster R-CNN that Detectron2 trained: its weights, and the YAML that says how to use them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog

from ..config import apply_overrides, as_overrides, default_config, flatten
from ..config.loading import read_settings
from ..config.origin import RUN_CONFIG
from ..errors import DaodError
from ..methods import build_detector
from ..modeling.rcnn import padded_names
from .outside import is_faster_rcnn
from .saving import FINAL_MODEL, model_content, save_model
from .weight_files import Weights, read_weights
from .weights import load_weights

_YAML_SUFFIXES = (".yaml", ".yml")
_KEPT_KEYS = ("MODEL.", "INPUT.", "TEST.DETECTIONS_PER_IMAGE", "DATASETS.TRAIN")


def as_daod_model(model: Path, classes: Sequence[str], converted: Path) -> Path:
    """`model` if it is one of daod's. Otherwise `converted`, to which it is written in daod's format.

    Args:
        model: a weight file with its YAML beside it, or that YAML.
        classes: the names of its classes in their order, unless Detectron2 knows the dataset in the YAML.
    """
    if not model.is_file():
        raise DaodError(f"--model: no such file: {model}")
    is_yaml = model.suffix.lower() in _YAML_SUFFIXES
    weights = _weights_of(model) if is_yaml else read_weights(str(model))
    if weights.classes:
        return Path(weights.origin)
    if not is_faster_rcnn(weights.tensors):
        raise DaodError(
            f"--model: {weights.origin} is neither a daod model nor a trained Faster R-CNN; "
            "a pretrained backbone goes into MODEL.WEIGHTS"
        )
    cfg = _detector_config(read_settings(model if is_yaml else _yaml_of(model)))
    names = _class_names(cfg, classes)
    cfg.DATASETS.TRAIN = ()
    detector = build_detector(cfg)
    load_weights(detector, replace(weights, classes=names), names, whole=True)
    save_model(cfg, model_content(detector, names, "model"), converted)
    return converted


def _yaml_of(weights: Path) -> Path:
    candidates = [*(weights.with_suffix(suffix) for suffix in _YAML_SUFFIXES), weights.with_name(RUN_CONFIG)]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise DaodError(
        f"--model: {weights} does not say how to use it. Put its config beside it as {candidates[0].name}, "
        "or give a YAML whose MODEL.WEIGHTS names it"
    )


def _weights_of(config: Path) -> Weights:
    """A run's saved config names the weights that it started from, so those beside it come first."""
    beside = [config.with_suffix(".pth"), config.with_suffix(".pkl")]
    if config.name == RUN_CONFIG:
        beside.append(config.with_name(FINAL_MODEL))
    named = str(read_settings(config).get("MODEL.WEIGHTS") or "")
    for candidate in (*beside, config.parent / named):
        if candidate.is_file():
            return read_weights(str(candidate))
    if not named:
        raise DaodError(f"--model: {config} has no MODEL.WEIGHTS, and there is no {beside[0].name} beside it")
    return read_weights(named)


def _detector_config(settings: dict[str, Any]) -> CfgNode:
    """Keys of a later Detectron2 are left out. Weights that need them do not fit."""
    cfg = default_config()
    known = dict(flatten(cfg))
    kept = {key: value for key, value in settings.items() if key in known and key.startswith(_KEPT_KEYS)}
    apply_overrides(cfg, as_overrides(kept))
    cfg.MODEL.DEVICE = "cpu"
    cfg.MODEL.MASK_ON = False
    cfg.MODEL.KEYPOINT_ON = False
    return padded_names(cfg)


def _class_names(cfg: CfgNode, given: Sequence[str]) -> list[str]:
    count = cfg.MODEL.ROI_HEADS.NUM_CLASSES
    registered = [name for name in cfg.DATASETS.TRAIN[:1] if name in MetadataCatalog]
    for names in (*(MetadataCatalog.get(name).get("thing_classes", ()) for name in registered), given):
        if len(names) == count:
            return list(names)
    raise DaodError(
        f"--model: Detectron2's files do not name their classes. Give all {count} in the model's order, "
        f"as --classes A,B{f', not {len(given)}' if given else ''}"
    )
