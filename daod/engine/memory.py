"""Trying each stage's largest step before training, and splitting it into as many passes as the GPU needs."""

import gc
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from ..config import apply_overrides, lookup
from ..distributed import without_other_ranks
from ..errors import DaodError
from ..layers.device import on_device
from ..methods import Stage
from .batch_split import BATCH_KEYS
from .largest_batches import largest_batches
from .stages import stage_config
from .trainer import Trainer

logger = logging.getLogger(__name__)

_KEY = "SOLVER.ACCUMULATION_STEPS"
_USABLE_SHARE = 0.9  # the allocator loses the rest between its blocks
_LATER_COPIES = 3  # of the trained weights: the optimiser's two moments, and the ranks' mean gradient


def fit_to_memory(trainer: Trainer) -> None:
    """Raise the trainer's SOLVER.ACCUMULATION_STEPS until the steps of all stages to come fit on every rank.

    A value that the user has given stays. If it does not fit, the error names one that does.
    """
    cfg = trainer.cfg
    stages = [stage for stage, steps in trainer.schedule if steps and steps.stop > trainer.start_iter]
    if not (stages and has_memory_limit(trainer.device)):
        return
    configured = cfg.SOLVER.ACCUMULATION_STEPS
    is_given = _KEY in cfg.GIVEN_KEYS
    choices = [configured, *(passes for passes in _even_splits(trainer) if passes > configured)]
    for passes in choices:
        share = max(comm.all_gather(_share_of_memory(trainer, stages, passes)))
        has_no_choice = passes == choices[-1] or (is_given and passes == configured)
        if share < _USABLE_SHARE or (has_no_choice and math.isfinite(share)):
            break
    else:
        raise DaodError(
            f"out of memory, even with {_KEY} {choices[-1]}: lower INPUT.MIN_SIZE_TRAIN and MAX_SIZE_TRAIN, "
            "or free the GPU of other programs"
        )
    if is_given and passes != configured:
        raise DaodError(f"this run would be out of memory with {_KEY} {configured}: set it to {passes}")
    logger.info("With %s %d, the largest step takes %.0f%% of the GPU's memory", _KEY, passes, 100 * share)
    apply_overrides(cfg, [_KEY, passes])


def has_memory_limit(device: torch.device) -> bool:
    """On a CPU a step that is too large raises no error: the system swaps, or kills the process."""
    return device.type == "cuda"


def _even_splits(trainer: Trainer) -> list[int]:
    """The numbers of passes that divide a rank's batch of each stream in each stage."""
    configs = [trainer.cfg, *(stage_config(trainer.cfg, stage) for stage, _ in trainer.schedule)]
    common = math.gcd(*(lookup(cfg, key) for cfg in configs for key in BATCH_KEYS)) // comm.get_world_size()
    return [passes for passes in range(1, common + 1) if common % passes == 0]


def _share_of_memory(trainer: Trainer, stages: list[Stage], passes: int) -> float:
    """The peak over the stages' largest steps, as a share of what this process can have; or infinity."""
    cfg = trainer.cfg.clone()
    apply_overrides(cfg, [_KEY, passes])
    trained_bytes = sum(own.nbytes for own in trainer.student.parameters() if own.requires_grad)
    with on_device(trainer.device):
        gc.collect()  # what an earlier trial or run has left
        torch.cuda.reset_peak_memory_stats()
        try:
            for stage in stages:
                _try_step(trainer, cfg, stage)
        except torch.OutOfMemoryError:
            return math.inf
        needed = torch.cuda.max_memory_allocated() + _LATER_COPIES * trained_bytes
        free_bytes, _ = torch.cuda.mem_get_info()
        return needed / (free_bytes + torch.cuda.memory_reserved())


def _try_step(trainer: Trainer, cfg: CfgNode, stage: Stage) -> None:
    batches = largest_batches(cfg, stage, trainer.domains, trainer.teacher.size_divisibility)
    with _leaving_no_trace(trainer.student), without_other_ranks():
        try:
            on_gpu = {name: batch.to(trainer.device) for name, batch in batches.items()}
            trainer.forward_backward(cfg, stage)(max(stage.start, trainer.start_iter), on_gpu)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # an extension's step may need what its hooks do first
            logger.warning("Cannot try beforehand whether the stage '%s' fits: %r", stage.name, error)


@contextmanager
def _leaving_no_trace(student: nn.Module) -> Iterator[None]:
    """A forward pass moves batch norms' statistics and a method's running totals."""
    before = [buffer.clone() for buffer in student.buffers()]
    try:
        yield
    finally:
        student.zero_grad()
        for buffer, saved in zip(student.buffers(), before, strict=True):
            buffer.copy_(saved)
