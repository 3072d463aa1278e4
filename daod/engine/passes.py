"""From a step's batches to the inputs of its forward passes."""

from collections.abc import Callable
from dataclasses import replace

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from ..data import Photometric
from ..data.style import restyled
from ..distributed import sum_over_ranks
from ..methods import Stage, StepInputs
from ..structures import Batch, Labels
from .stages import stage_config


class Passes:
    """Splits a stage's batches, augments them, and lets the teacher label the target."""

    def __init__(
        self, cfg: CfgNode, stage: Stage, teacher: nn.Module, label: Callable[[Batch], Labels]
    ) -> None:
        settings = stage_config(cfg, stage).INPUT
        self.augmentations = [Photometric.from_config(settings[key]) for key in ("SOURCE_AUG", "TARGET_AUG")]
        self.style_chance, self.count = cfg.INPUT.SOURCE_AUG.TARGET_STYLE_PROB, cfg.SOLVER.ACCUMULATION_STEPS
        self.stage, self.teacher, self.label = stage, None if stage.burn_in else teacher, label

    @torch.no_grad()
    def __call__(self, step: int, batches: list[Batch]) -> list[StepInputs]:
        if self.style_chance:
            source, target = batches
            batches = [restyled(source, target, self.style_chance), *[target] * self.stage.loads_target]
        pairs = zip(batches, self.augmentations, strict=False)
        sides = [[augment(chunk) for chunk in batch.chunks(self.count)] for batch, augment in pairs]
        if self.stage.pseudo_labels:
            sides[1] = [replace(chunk, labels=self.label(chunk)) for chunk in sides[1]]
        chunks = zip(*map(_with_mean_boxes, sides), strict=True)
        return [StepInputs(step, self.stage, *pair, teacher=self.teacher) for pair in chunks]  # type: ignore[misc]


def _with_mean_boxes(chunks: list[Batch]) -> list[Batch]:
    boxes = sum_over_ranks(torch.stack([chunk.labels.valid.sum() for chunk in chunks]).sum())
    mean = boxes.clamp(min=1) / (sum(map(len, chunks)) * comm.get_world_size())
    return [replace(chunk, mean_boxes=mean.expand(len(chunk))) for chunk in chunks]
