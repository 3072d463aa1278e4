"""Putting weights into a detector. Whatever does not fit is an error."""

import logging
import math
import re
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from ..data.dataset import class_key
from ..errors import DaodError, some_of
from .weight_files import Weights

logger = logging.getLogger(__name__)

_CLASS_HEAD = re.compile(r"(cls_score|box_predictor\.(\d+\.)?bbox_pred|class_embed)\.(weight|bias)$")
_STAGE = re.compile(r"(?:^|\.)(stem|res\d)\.")
# Tensors that take no part in finding boxes: classifiers, other tasks' heads, and copies of config values.
_DISPENSABLE = re.compile(
    r"^(stem\.)?(fc\d*|linear|pred)[._]"
    r"|(^|\.)(mask_head|keypoint_head|sem_seg_head|cell_anchors)\."
    r"|(^|\.)(num_batches_tracked|pixel_mean|pixel_std)$"
)
_QUERIES = "query_embed.weight"
_NEW_CLASS_SHARE = 0.01  # of the background's probability: too little to be a detection


def load_weights(detector: nn.Module, weights: Weights, classes: Sequence[str], whole: bool = False) -> bool:
    """Load a whole pretrained backbone or a whole detector.

    Args:
        classes: the detector's.
        whole: whether it must be this very detector. If not, classes may differ and DETR may gain queries.

    Returns:
        Whether the weights are a detector that knows every class.
    """
    state = detector.state_dict()
    names = _match_names(state, weights.tensors)
    if not names:
        raise DaodError(f"{weights.origin} does not fit: none of its tensors has a name that the model uses")
    backbone = [] if whole else _backbone_keys(state, names)
    backbone_only = bool(backbone)
    needed = backbone or list(state)
    if missing := [key for key in needed if key not in names and not key.endswith("num_batches_tracked")]:
        raise DaodError(f"{weights.origin} does not fit: it lacks {some_of(missing)}")
    if dropped := _dropped(state, weights.tensors, set(names.values())):
        raise DaodError(f"{weights.origin} does not fit: the model has no {some_of(dropped)}")

    given = {key: weights.tensors[name] for key, name in names.items()}
    new_classes: list[str] = []
    if not (whole or backbone_only):
        heads, new_classes = _class_heads(given, state, weights, classes)
        given |= heads | _more_queries(given, state)

    for key, tensor in given.items():
        if tensor.shape != state[key].shape:
            shapes = f"{tuple(tensor.shape)}, but {tuple(state[key].shape)} in the model"
            raise DaodError(f"{weights.origin} does not fit: {key} is {shapes}")
        if not tensor.isfinite().all():
            raise DaodError(f"{weights.origin}: {key} is not finite")
    with torch.no_grad():
        for key, tensor in given.items():
            state[key].copy_(tensor)
    logger.info("Loaded %s from %s", "the backbone" if backbone_only else "the detector", weights.origin)
    return not (backbone_only or new_classes)


def _match_names(state: dict[str, Tensor], tensors: dict[str, Tensor]) -> dict[str, str]:
    """For each key of the model, its longest dotted suffix that names a tensor."""
    names = {}
    for key in state:
        suffixes = (key.split(".", dropped)[-1] for dropped in range(key.count(".") + 1))
        name = next((suffix for suffix in suffixes if suffix in tensors), None)
        if name and name not in ("weight", "bias"):  # which would fit every layer
            names[key] = name
    return names


def _backbone_keys(state: dict[str, Tensor], names: dict[str, str]) -> list[str]:
    """The keys that a pretrained backbone must fill, or none if the weights hold more than a backbone."""
    if all(_STAGE.search(key) for key in names):  # a ResNet, whose last stage may be in the box head
        return [key for key in state if _STAGE.search(key)]
    modules = tuple({key.removesuffix(name) for key, name in names.items()})
    if all(module.startswith("backbone.") for module in modules):
        return [key for key in state if key.startswith(modules)]
    return []


def _dropped(state: dict[str, Tensor], tensors: dict[str, Tensor], used: Collection[str]) -> list[str]:
    """Tensors that the weights compute with and the model would leave out, such as SE-ResNet's gates."""
    built_stages = {match[1] for key in state if (match := _STAGE.search(key))}
    dropped = []
    for name in tensors:
        stage = _STAGE.search(name)
        after_the_last_stage = stage is not None and stage[1] not in built_stages
        if not (name in used or after_the_last_stage or _DISPENSABLE.search(name)):
            dropped.append(name)
    return dropped


def _more_queries(given: dict[str, Tensor], state: dict[str, Tensor]) -> dict[str, Tensor]:
    """For images with more objects than DETR has queries: the trained queries, then fresh ones."""
    if _QUERIES not in given:
        return {}
    trained = given[_QUERIES]
    fresh = state[_QUERIES]
    if len(trained) >= len(fresh) or trained.shape[1:] != fresh.shape[1:]:
        return {}
    logger.warning("%d queries start afresh beside the %d trained", len(fresh) - len(trained), len(trained))
    return {_QUERIES: torch.cat([trained, fresh[len(trained) :].cpu()])}


def _class_heads(
    given: dict[str, Tensor], state: dict[str, Tensor], weights: Weights, classes: Sequence[str]
) -> tuple[dict[str, Tensor], list[str]]:
    """The class heads' tensors for `classes`, and the classes that start afresh in them."""
    keys = [key for key in given if _CLASS_HEAD.search(key)]
    if weights.classes is None:
        if all(given[key].shape == state[key].shape for key in keys):
            logger.warning("%s names no classes: taking its rows as %s", weights.origin, list(classes))
            return {}, []
        heads = {key: state[key] for key in keys if len(given[key]) != len(state[key])}
        new_classes = list(classes)
    else:
        old_index = {class_key(name): index for index, name in enumerate(weights.classes)}
        sources = [old_index.get(class_key(name)) for name in classes]
        if sources == list(range(len(weights.classes))):
            return {}, []
        if not keys:
            raise DaodError(
                f"{weights.origin} has other classes, and this detector's class head is unknown: "
                f"set DATASETS.CLASSES to {weights.classes}"
            )
        heads = {key: _class_rows(key, given[key], state[key], len(old_index), sources) for key in keys}
        new_classes = [name for name, source in zip(classes, sources, strict=True) if source is None]
        if lost := [name for index, name in enumerate(weights.classes) if index not in sources]:
            logger.warning("%s has classes that this run drops: %s", weights.origin, lost)
    if new_classes:
        logger.warning("%s has other classes. Class heads start afresh for: %s", weights.origin, new_classes)
    return heads, new_classes


def _class_rows(key: str, old: Tensor, fresh: Tensor, old_count: int, sources: list[int | None]) -> Tensor:
    """A class head in which class i has the rows of the old class `sources[i]`, or new ones for None.

    A head whose layout is not the expected one is returned as it is, and reported as a misfit.
    """
    count = len(sources)
    has_background = "box_predictor" in key and "cls_score" in key
    # The rows are [anchors, classes, values], and under a softmax one more for the background.
    values = 4 if "bbox_pred" in key else 1
    anchors = 1 if "box_predictor" in key else len(old) // old_count
    old_rows = anchors * old_count * values
    new_rows = anchors * count * values
    lengths = (old_rows + int(has_background), new_rows + int(has_background))
    if (len(old), len(fresh)) != lengths or old.shape[1:] != fresh.shape[1:]:
        return old  # which does fit if it is one box for all classes

    head = fresh.detach().cpu().clone(memory_format=torch.contiguous_format)
    old_by_class = old[:old_rows].unflatten(0, (anchors, old_count, values))
    by_class = head[:new_rows].unflatten(0, (anchors, count, values))
    for index, source in enumerate(sources):
        if source is not None:
            by_class[:, index] = old_by_class[:, source]
    if has_background:
        # New classes split off from the background, so the trained classes keep their scores.
        new = [index for index, source in enumerate(sources) if source is None]
        head[[*new, count]] = old[-1].to(head.dtype)
        if key.endswith("bias") and new:
            head[new] += math.log(_NEW_CLASS_SHARE / len(new))
            head[count] += math.log(1 - _NEW_CLASS_SHARE)
    return head
