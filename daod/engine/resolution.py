"""An input size at which small objects can be learnt, and crops where that size is too large to train."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode

from ..checkpoint.settings import detector_name
from ..data import Dataset, Domains
from ..data.scaling import NATIVE, scales
from ..errors import DaodError, some_of
from ..structures import round_up

logger = logging.getLogger(__name__)

# An image's objects vanish if resizing takes over a third of their side and leaves fewer pixels than this.
_FEW_PIXELS = 6
_SHRINKING = 2 / 3
_WANTED_SIDES = (12, 8)  # in pixels, best first
# DINOv2 needs more: the usual object should outgrow a patch of 14 pixels.
_FEW_PIXELS_FOR_PATCHES = 16
_WANTED_SIDES_FOR_PATCHES = (24, 16)
_OUTLIER_SHARE = 0.01  # so few images do not set the size of all others
_MAX_ENLARGEMENT = 2
_AFFORDABLE_PIXELS = 360 * 480  # in a training image, on any device
# Their boxes are shares of the image, so what they learn on crops does not hold for whole images.
_NEED_WHOLE_IMAGES = ("DeformableDETR",)


def image_sizes(datasets: Sequence[Dataset]) -> np.ndarray:
    """[I, 2]: heights and widths."""
    return np.concatenate([dataset.sizes for dataset in datasets])


def largest_pixels(sizes: np.ndarray, short: int, long: int) -> float:
    """The area of the largest image after resizing."""
    return float((sizes.prod(1) * scales(sizes, short, long) ** 2).max())


def box_sizes(source: Sequence[Dataset], short: int, long: int) -> np.ndarray:
    """[M, 2]: the widths and heights of the trained boxes after resizing."""
    parts = []
    for dataset in source:
        factors = scales(dataset.sizes, short, long)[dataset.box_images, None]
        parts.append(((dataset.boxes[:, 2:] - dataset.boxes[:, :2]) * factors)[~dataset.crowd])
    return np.concatenate(parts)


def inference_pixels(device: str) -> float:
    """The most pixels that one pass of a detector, without gradients, should take."""
    if not device.startswith("cuda"):
        return 16e6
    return min(torch.cuda.get_device_properties(device).total_memory / 2**30 * 1.5e6, 40e6)


@dataclass(frozen=True)
class _Images:
    """The labelled images that have objects."""

    files: list[str]
    sizes: np.ndarray  # [I, 2]
    object_sides: np.ndarray  # [I]: of the image's median object, in its own pixels

    @staticmethod
    def of(source: Sequence[Dataset]) -> "_Images":
        files = []
        sizes = []
        medians = []
        for dataset in source:
            trained = dataset.select_boxes(~dataset.crowd)
            sides = np.sqrt((trained.boxes[:, 2:] - trained.boxes[:, :2]).prod(1))
            sides = sides[np.lexsort([sides, trained.box_images])]
            images, starts, counts = np.unique(trained.box_images, return_index=True, return_counts=True)
            files += [dataset.files[image] for image in images]
            sizes.append(dataset.sizes[images])
            medians.append(sides[starts + (counts - 1) // 2])
        return _Images(files, np.concatenate(sizes), np.concatenate(medians))

    def vanishing(self, cfg: CfgNode) -> np.ndarray:
        """[I] bool: where the objects shrink to a few pixels."""
        factors = scales(self.sizes, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
        if not (cfg.INPUT.CROP.ENABLED or cfg.INPUT.VIEWS.ENABLED):
            in_training = scales(self.sizes, max(cfg.INPUT.MIN_SIZE_TRAIN), cfg.INPUT.MAX_SIZE_TRAIN)
            factors = np.minimum(factors, in_training)
        return (factors < _SHRINKING) & (self.object_sides * factors < _FEW_PIXELS)

    def short_sides_for(self, wanted: int) -> np.ndarray:
        """[I]: at which each image's median object has the `wanted` side, or else its own."""
        return self.sizes.min(1) * np.minimum(wanted / self.object_sides, 1)

    def describe(self, vanishing: np.ndarray) -> str:
        names = some_of(list(compress(self.files, vanishing)))
        count = vanishing.sum()
        return f"the objects in {count} labelled image(s) shrink to under {_FEW_PIXELS} pixels: {names}"


def learnable_size(cfg: CfgNode, domains: Domains) -> dict[str, Any]:
    """The INPUT keys that keep the source's objects large enough: none if the config's own do."""
    images = _Images.of(domains.labelled)
    vanishing = images.vanishing(cfg)
    too_many_vanish = vanishing.mean() > _OUTLIER_SHARE
    against_vanishing = _sides_against_vanishing(cfg, images, vanishing) if too_many_vanish else []
    least = max(against_vanishing, default=0)
    for_patches = [max(short, least) for short in _sides_for_patches(cfg, images)]
    for short in _in_order(cfg, domains, for_patches + against_vanishing):
        if settings := _settings_for(cfg, domains, short):
            return settings
    if not too_many_vanish:
        return {}
    raise DaodError(
        f"at a short side of {cfg.INPUT.MIN_SIZE_TEST}, {images.describe(vanishing)}. A size that keeps them "
        f"is too large for {detector_name(cfg)} on {cfg.MODEL.DEVICE}: cut these images into tiles, "
        "leave them out, or choose the size yourself with INPUT.MIN_SIZE_TEST"
    )


def warn_of_vanishing_objects(cfg: CfgNode, domains: Domains) -> None:
    """For a size that the user or a trained model has set, and for outliers."""
    images = _Images.of(domains.labelled)
    vanishing = images.vanishing(cfg)
    if vanishing.any():
        logger.warning(
            "At this input size, %s. Cut them into tiles, or raise INPUT.MIN_SIZE_TEST and MIN_SIZE_TRAIN",
            images.describe(vanishing),
        )


def _sides_against_vanishing(cfg: CfgNode, images: _Images, vanishing: np.ndarray) -> list[int]:
    """Short sides, best first, at which no image's objects vanish."""
    needed = (images.short_sides_for(wanted)[vanishing].max() for wanted in _WANTED_SIDES)
    return [max(math.ceil(short), cfg.INPUT.MIN_SIZE_TEST) for short in needed]


def _sides_for_patches(cfg: CfgNode, images: _Images) -> list[int]:
    """Short sides, best first, if resizing leaves the usual object of large images too small for DINOv2."""
    factors = scales(images.sizes, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
    shrunk = factors < _SHRINKING
    if cfg.MODEL.BACKBONE.NAME != "DINOv2" or shrunk.mean() <= _OUTLIER_SHARE:
        return []
    if np.median((images.object_sides * factors)[shrunk]) >= _FEW_PIXELS_FOR_PATCHES:
        return []
    needed = (np.median(images.short_sides_for(wanted)[shrunk]) for wanted in _WANTED_SIDES_FOR_PATCHES)
    return [max(math.ceil(short), cfg.INPUT.MIN_SIZE_TEST) for short in needed]


def _in_order(cfg: CfgNode, domains: Domains, candidates: list[int]) -> Iterator[int]:
    """The sides to try. Where one side for all would blow up the small images, each keeps its own."""
    if not candidates:
        return
    own_sides = image_sizes(domains.labelled + domains.target).min(1)
    limit = max(_MAX_ENLARGEMENT * np.quantile(own_sides, _OUTLIER_SHARE), cfg.INPUT.MIN_SIZE_TEST)
    if candidates[0] >= own_sides.max():
        yield NATIVE  # no image would shrink anyway, and smaller ones are then not enlarged later
    yield from (short for short in candidates if short <= limit)
    yield NATIVE
    yield from (short for short in candidates if short > limit)


def _settings_for(cfg: CfgNode, domains: Domains, short: int) -> dict[str, Any] | None:
    """The keys for a short side, or None if the device or the detector cannot take it."""
    source_sizes = image_sizes(domains.labelled)
    if short == NATIVE:
        long = int(source_sizes.max())
    else:
        long = math.ceil(short * (source_sizes.max(1) / source_sizes.min(1)).max())
    sizes = image_sizes(domains.labelled + domains.target)
    pixels = largest_pixels(sizes, short, long)
    if pixels > inference_pixels(cfg.MODEL.DEVICE):
        return None

    settings: dict[str, Any] = {"INPUT.MIN_SIZE_TEST": short, "INPUT.MAX_SIZE_TEST": long}
    if cfg.INPUT.VIEWS.ENABLED:  # which follow the test size
        return settings
    settings |= {
        "INPUT.MIN_SIZE_TRAIN": (short,),
        "INPUT.MAX_SIZE_TRAIN": long,
        "INPUT.MIN_SIZE_TRAIN_SAMPLING": "choice",
    }
    usual_pixels = largest_pixels(sizes, max(cfg.INPUT.MIN_SIZE_TRAIN), cfg.INPUT.MAX_SIZE_TRAIN)
    usual_pixels = max(usual_pixels, _AFFORDABLE_PIXELS)
    if detector_name(cfg) in _NEED_WHOLE_IMAGES:
        return settings | {"INPUT.CROP.ENABLED": False} if pixels <= 4 * usual_pixels else None
    if pixels <= 2 * usual_pixels:
        return settings | {"INPUT.CROP.ENABLED": False}

    # A crop costs about what a whole image did. It grows, up to twice the side, to hold the large objects.
    usual_side = math.sqrt(usual_pixels)
    large_object = np.percentile(box_sizes(domains.labelled, short, long).max(1), 95)
    if large_object > 2 * usual_side:
        return None
    side = round_up(math.ceil(np.clip(1.5 * large_object, usual_side, 2 * usual_side)), 32)
    return settings | {
        "INPUT.MIN_SIZE_TRAIN": (NATIVE,),
        "INPUT.CROP.ENABLED": True,
        "INPUT.CROP.PROB": 1.0,
        "INPUT.CROP.MIN_SIZES": () if short == NATIVE else (short,),
        "INPUT.CROP.TYPE": "around_objects",
        "INPUT.CROP.SIZE": [side, side],
    }
