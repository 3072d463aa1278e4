"""Putting weights into a detector. Whatever does not fit is an error."""

import logging
import re
from collections.abc import Sequence

import torch
import yaml
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..config import flatten
from ..data.dataset import class_key
from ..errors import DaodError, some_of
from .weight_files import Weights

logger = logging.getLogger(__name__)

_CLASS_HEAD = re.compile(r"(cls_score|box_predictor\.(\d+\.)?bbox_pred|class_embed)\.(weight|bias)$")
_STAGE = re.compile(r"(^|\.)(stem|res\d)\.")


def configure(cfg: CfgNode, classes: Sequence[str], weights: Weights | None) -> CfgNode:
    """The config with the data's number of classes and the input that the weights expect."""
    cfg = cfg.clone()
    cfg.defrost()
    for name, node in cfg.MODEL.items():
        if isinstance(node, CfgNode) and "NUM_CLASSES" in node and name != "SEM_SEG_HEAD":
            node.NUM_CLASSES = len(classes)
    current = dict(flatten(yaml.safe_load(cfg.dump())))  # with lists for tuples, as in saved configs
    for key, value in weights.settings.items() if weights else ():
        if key in current and current[key] != value:
            logger.info("Setting %s to %s, as the weights need", key, value)
            cfg.merge_from_list([key, value])
    return cfg


def load_weights(detector: nn.Module, weights: Weights, classes: Sequence[str], whole: bool = False) -> bool:
    """Load a whole ImageNet backbone or a whole detector, whose class heads may differ unless `whole`.

    Returns whether nothing had to start afresh.
    """
    state = detector.state_dict()
    given = _match_names(state, weights.tensors)
    if not given:
        raise DaodError(f"{weights.origin} does not fit: none of its tensors has a name that the model uses")
    imagenet = not whole and all(_STAGE.search(key) for key in given)
    needed = [key for key in state if not imagenet or _STAGE.search(key)]
    if missing := [key for key in needed if key not in given and not key.endswith("num_batches_tracked")]:
        raise DaodError(f"{weights.origin} does not fit: it lacks {some_of(missing)}")
    if extra := _extra_blocks(state, weights.tensors):
        raise DaodError(f"{weights.origin} does not fit: the model has no {some_of(extra)}; check the depth")

    fresh: list[str] = []
    heads = [] if whole else [key for key in given if _CLASS_HEAD.search(key)]
    same_classes = weights.classes is None or [*map(class_key, weights.classes)] == [*map(class_key, classes)]
    if heads and not (same_classes and all(given[key].shape == state[key].shape for key in heads)):
        given |= {key: _class_rows(key, given[key], weights.classes, state[key], classes) for key in heads}
        known = {class_key(name) for name in weights.classes or ()}
        fresh = [name for name in classes if class_key(name) not in known]
        logger.warning(
            "%s has other classes. Class heads start afresh for: %s", weights.origin, fresh or "none"
        )

    for key, tensor in given.items():
        if tensor.shape != state[key].shape:
            shapes = f"{tuple(tensor.shape)}, but {tuple(state[key].shape)} in the model"
            raise DaodError(f"{weights.origin} does not fit: {key} is {shapes}")
        if not tensor.isfinite().all():
            raise DaodError(f"{weights.origin}: {key} is not finite")
    with torch.no_grad():
        for key, tensor in given.items():
            state[key].copy_(tensor)
    logger.info("Loaded %s from %s", "the backbone" if imagenet else "the detector", weights.origin)
    return not (imagenet or fresh)


def _match_names(state: dict[str, Tensor], tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """For each key of the model, the tensor whose name is its longest dotted suffix."""
    matched = {}
    for key in state:
        suffixes = (key.split(".", dropped)[-1] for dropped in range(max(key.count("."), 1)))
        if name := next((suffix for suffix in suffixes if suffix in tensors), None):
            matched[key] = tensors[name]
    return matched


def _extra_blocks(state: dict[str, Tensor], tensors: dict[str, Tensor]) -> list[str]:
    """Blocks of a deeper network, whose first blocks would otherwise load into a shallower one."""
    pattern = re.compile(r"(res\d|(?:en|de)coder\.layers)\.(\d+)\.")
    own, given = (
        {match.groups() for key in keys if (match := pattern.search(key))} for keys in (state, tensors)
    )
    stages = {stage for stage, _ in own}
    return sorted(f"{stage}.{block}" for stage, block in given - own if stage in stages)


def _class_rows(
    key: str, old: Tensor, old_classes: Sequence[str] | None, fresh: Tensor, classes: Sequence[str]
) -> Tensor:
    """A class head that keeps the rows of the classes that both lists name."""
    if old.shape[1:] != fresh.shape[1:]:
        return old  # reported as a misfit
    width, background = 4 if "bbox_pred" in key else 1, int("cls_score" in key)
    if len(old) == len(fresh) == 4 == width:
        return old  # one box for all classes
    if old_classes is None or (len(old), len(fresh)) != tuple(
        width * len(names) + background for names in (old_classes, classes)
    ):
        return fresh
    rows, old_index = fresh.clone(), {class_key(name): index for index, name in enumerate(old_classes)}
    for index, name in enumerate(classes):
        if (source := old_index.get(class_key(name))) is not None:
            rows[index * width : (index + 1) * width] = old[source * width : (source + 1) * width]
    if background:
        rows[-1] = old[-1]
    return rows
