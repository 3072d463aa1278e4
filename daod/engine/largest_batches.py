"""Made-up batches that are as large as any that a stage's loader can give."""

import math

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..data import Domains
from ..data.streams import batch_size
from ..evaluation.limits import fullest_image
from ..methods import Stage
from ..structures import Batch, Labels, round_up
from .resolution import image_sizes, scales
from .stages import needed_streams, stage_config

_PADDING = 32  # the loader rounds a batch of mixed sizes up to a multiple of this


def largest_batches(cfg: CfgNode, stage: Stage, domains: Domains, size_divisibility: int) -> dict[str, Batch]:
    """A rank's batch for each stream of a step, on the CPU: noise, with the most labels of any image."""
    streams = needed_streams(cfg, stage)
    cfg = stage_config(cfg, stage)
    if cfg.INPUT.VIEWS.ENABLED:
        streams = stage.streams
        size = np.full(2, cfg.INPUT.VIEWS.SIZE)
        multiple = size_divisibility
    else:
        sizes = image_sizes([dataset for name in streams for dataset in domains.streams[name]])
        size = largest_size(cfg, sizes)
        is_uniform = len(np.unique(sizes, axis=0)) == len(set(cfg.INPUT.MIN_SIZE_TRAIN)) == 1
        multiple = math.lcm(size_divisibility, 1 if is_uniform and not cfg.INPUT.CROP.ENABLED else _PADDING)
    height, width = (round_up(int(side), multiple) for side in size)
    boxes = max([1, *map(fullest_image, domains.labelled)])
    if stage.fixed_labels:
        boxes = max(boxes, cfg.TEST.DETECTIONS_PER_IMAGE)
    ranks = comm.get_world_size()
    return {name: _noise(batch_size(cfg, name) // ranks, height, width, boxes) for name in streams}


def largest_size(cfg: CfgNode, sizes: np.ndarray) -> np.ndarray:
    """The greatest height and the greatest width that training gives to images of `sizes` [I, 2]."""
    crop = cfg.INPUT.CROP
    shapes = [sizes] if not crop.ENABLED or crop.PROB < 1 else []
    if crop.ENABLED:
        for short in crop.MIN_SIZES or (0,):
            shapes += _extreme_crops(crop, sizes * scales(sizes, short, np.iinfo(int).max)[:, None])
    before = np.concatenate(shapes)
    factors = scales(before, max(cfg.INPUT.MIN_SIZE_TRAIN), cfg.INPUT.MAX_SIZE_TRAIN)
    return np.floor(before * factors[:, None] + 0.5).max(0)


def _extreme_crops(crop: CfgNode, sizes: np.ndarray) -> list[np.ndarray]:
    """The tallest and the widest crop of each image, both [I, 2]."""
    first, second = crop.SIZE
    if crop.TYPE == "absolute_range":
        return [np.minimum(sizes, [second, first]), np.minimum(sizes, [first, second])]
    if crop.TYPE == "relative_range":
        return [sizes * [1, second], sizes * [first, 1]]
    return [sizes * crop.SIZE if crop.TYPE == "relative" else np.minimum(sizes, crop.SIZE)]


def _noise(images: int, height: int, width: int, boxes: int) -> Batch:
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (images, height, width, 3), dtype=torch.uint8, generator=generator)
    half = torch.tensor([width, height]) / 2
    corners = torch.rand(images, boxes, 2, generator=generator) * half
    classes = torch.zeros(images, boxes)
    return Batch(
        images=pixels.permute(0, 3, 1, 2),
        sizes=torch.tensor([[height, width]] * images),
        keys=torch.arange(images, dtype=torch.int32),
        labels=Labels.pad(list(torch.cat([corners, corners + half], 2)), list(classes)),
    )
