"""From a step's batches to the inputs of its forward passes."""

from collections.abc import Callable
from dataclasses import replace

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..data import Photometric
from ..data.streams import SOURCE, TARGET, augmentation_settings
from ..data.style import restyled
from ..distributed import sum_over_ranks
from ..methods import Stage, StepInputs
from ..modeling import Detector
from ..structures import Batch, Labels
from .stages import stage_config, style_probability


class StepPreparation:
    """Splits a stage's batches into passes, augments them, and lets the teacher label the target.

    Args:
        pseudo_labels: gives the labels of a batch of the target.
    """

    def __init__(
        self, cfg: CfgNode, stage: Stage, teacher: Detector, pseudo_labels: Callable[[Batch], Labels]
    ) -> None:
        cfg = stage_config(cfg, stage)
        self.stage = stage
        self.teacher = None if stage.burn_in else teacher
        self.pseudo_labels = pseudo_labels
        self.passes = cfg.SOLVER.ACCUMULATION_STEPS
        self.style_probability = 0.0
        self.augmentations = {}
        if not cfg.INPUT.VIEWS.ENABLED:  # which the loader has augmented
            self.style_probability = style_probability(cfg, stage)
            for name in stage.streams:
                self.augmentations[name] = Photometric.from_config(augmentation_settings(cfg, name))

    @torch.no_grad()
    def __call__(self, step: int, batches: dict[str, Batch]) -> list[StepInputs]:
        """One item for each pass, from the step's batches by stream."""
        if self.style_probability:
            batches = batches | {SOURCE: restyled(batches[SOURCE], batches[TARGET], self.style_probability)}
        chunks = {}
        for name in self.stage.streams:
            own = batches[name].chunks(self.passes)
            if name in self.augmentations:
                own = [self.augmentations[name](chunk) for chunk in own]
            if name == TARGET and self.stage.pseudo_labels:
                own = [replace(chunk, labels=self.pseudo_labels(chunk)) for chunk in own]
            chunks[name] = _with_mean_boxes(own, by_score=self.stage.fixed_labels)
        return [
            StepInputs(step, self.stage, {name: own[index] for name, own in chunks.items()}, self.teacher)
            for index in range(self.passes)
        ]


def _with_mean_boxes(chunks: list[Batch], by_score: bool) -> list[Batch]:
    counts = [chunk.labels.weights if by_score else chunk.labels.valid for chunk in chunks]
    boxes = sum_over_ranks(torch.stack([own.sum() for own in counts]).sum())
    mean = boxes.clamp(min=1) / (sum(map(len, chunks)) * comm.get_world_size())
    return [replace(chunk, mean_boxes=mean.expand(len(chunk))) for chunk in chunks]
