"""The config keys that follow the user's data, because one value for all data would give a wrong result."""

from typing import Any

from detectron2.config import CfgNode

from ..checkpoint.settings import SIZE_KEYS, with_defaults, with_settings
from ..checkpoint.weight_files import Weights
from ..config import lookup
from ..data import Domains
from ..data.benchmarks import BENCHMARKS
from ..evaluation.limits import detector_limits, fullest_image
from ..structures import round_up
from .resolution import (
    image_sizes,
    inference_pixels,
    largest_pixels,
    learnable_size,
    warn_of_vanishing_objects,
)

# Beside those that describe the detector.
EFFORT_KEYS = ("TEST.IMS_PER_BATCH", "TEACHER.SCORE_IMAGES")
_SCORED_PASSES = 10  # the label-free score reads at most as many pixels as this many full passes hold


def fitted_to_data(cfg: CfgNode, domains: Domains, weights: Weights | None) -> CfgNode:
    """A copy of the config for a new run. Given keys stay, and so does the protocol of a benchmark."""
    if all(dataset.name in BENCHMARKS for dataset in domains.labelled):  # also true of a run with no labels
        return cfg
    size_is_trained = weights is not None and "INPUT.MIN_SIZE_TEST" in weights.config
    size_is_given = any(key.startswith(SIZE_KEYS) for key in cfg.GIVEN_KEYS)
    if not (size_is_trained or size_is_given):
        cfg = with_settings(cfg, learnable_size(cfg, domains), "so that small objects can be learnt")
    warn_of_vanishing_objects(cfg, domains)
    for settings, reason in (
        (object_limits(cfg, domains), "for the source's fullest image"),
        (_effort(cfg, domains), "for images of this size"),
    ):
        cfg = with_defaults(cfg, settings, reason)
    return cfg


def object_limits(cfg: CfgNode, domains: Domains) -> dict[str, Any]:
    """The keys that must rise for the detector to learn and to find all objects of the fullest image."""
    fullest = max(map(fullest_image, domains.labelled))
    limits = detector_limits(cfg, fullest)
    if fullest > cfg.MODEL.RPN.POST_NMS_TOPK_TRAIN or "MODEL.RPN.POST_NMS_TOPK_TEST" in limits:
        for key in ("MODEL.RPN.PRE_NMS_TOPK_TRAIN", "MODEL.RPN.POST_NMS_TOPK_TRAIN"):
            if 4 * fullest > lookup(cfg, key):
                limits[key] = round_up(4 * fullest, 100)
    if fullest > cfg.MODEL.DETR.NUM_QUERIES:
        limits["MODEL.DETR.NUM_QUERIES"] = round_up(fullest * 3 // 2, 100)
    return limits


def _effort(cfg: CfgNode, domains: Domains) -> dict[str, Any]:
    """Fewer images at a time, and fewer for the label-free score, if the test size is very large."""
    sizes = image_sizes(domains.labelled + domains.target)
    pixels = largest_pixels(sizes, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
    per_pass = inference_pixels(cfg.MODEL.DEVICE) / pixels
    return {
        "TEST.IMS_PER_BATCH": min(cfg.TEST.IMS_PER_BATCH, max(int(per_pass), 1)),
        "TEACHER.SCORE_IMAGES": min(cfg.TEACHER.SCORE_IMAGES, max(int(_SCORED_PASSES * per_pass), 1)),
    }
