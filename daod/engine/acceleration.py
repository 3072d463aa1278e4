"""Which of torch.compile and CUDA graphs a run uses."""

import logging
from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.layers import NaiveSyncBatchNorm
from detectron2.utils import comm
from torch.utils._triton import has_triton

from ..data.streams import SOURCE, TARGET, batch_size
from ..layers.replay import Replays, first_uncapturable_class

logger = logging.getLogger(__name__)

_PIXELS_THAT_REPAY_COMPILING = 1e10


def pays_to_compile(cfg: CfgNode, steps: int) -> bool:
    images = (batch_size(cfg, SOURCE) + batch_size(cfg, TARGET)) / comm.get_world_size()
    views = cfg.INPUT.VIEWS
    pixels_per_image = views.SIZE**2 if views.ENABLED else 2 * max(cfg.INPUT.MIN_SIZE_TRAIN) ** 2
    long_enough = steps * images * pixels_per_image > _PIXELS_THAT_REPAY_COMPILING
    if cfg.SOLVER.COMPILE == "auto":
        chosen = long_enough and cfg.MODEL.DEVICE.startswith("cuda") and has_triton()
    else:
        chosen = cfg.SOLVER.COMPILE == "always"
    if chosen:
        logger.info("Compiling parts of the step: the first steps of a stage are slow until they are cached")
    return chosen


def step_replays(cfg: CfgNode, modules_and_hooks: Sequence[object]) -> Replays:
    replays = Replays(torch.device(cfg.MODEL.DEVICE), cfg.MODEL.CUDA_GRAPHS)
    if replays.enabled and (obstacle := _obstacle_to_graphs(modules_and_hooks)):
        logger.info("CUDA graphs are off, because %s", obstacle)
        replays.enabled = False
    return replays


def _obstacle_to_graphs(modules_and_hooks: Sequence[object]) -> str | None:
    if name := first_uncapturable_class(modules_and_hooks):
        return f"{name} is not marked `replayable`"
    synchronised = torch.nn.SyncBatchNorm, NaiveSyncBatchNorm
    if comm.get_world_size() > 1 and any(isinstance(part, synchronised) for part in modules_and_hooks):
        return "synchronised batch norms meet the other ranks in each layer"
    return None
