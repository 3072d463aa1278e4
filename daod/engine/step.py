"""A step's forward and backward passes: all of it that a CUDA graph can hold."""

from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..layers.compiled import compiling
from ..layers.precision import autocast
from ..methods import Method, Stage, StepInputs
from ..modeling import Detector
from ..structures import Batch, Labels
from .step_inputs import StepPreparation


class StepResult(NamedTuple):
    """This rank's inputs of each pass, its mean losses, and its gradients times the loss scale."""

    inputs: list[StepInputs]
    losses: dict[str, Tensor]
    gradients: dict[nn.Parameter, Tensor | None]


class ForwardBackward:
    """Maps the batches of a step of one stage to its gradients. It never waits for the device.

    Args:
        cfg: gives the augmentation, and the number of passes in SOLVER.ACCUMULATION_STEPS.
        half_dtype: the type for mixed precision, if any.
        scaler: scales the loss.
        compiles: whether the marked regions run through `torch.compile`.
    """

    def __init__(
        self,
        cfg: CfgNode,
        stage: Stage,
        student: Method,
        teacher: Detector,
        half_dtype: torch.dtype | None,
        scaler: torch.amp.GradScaler,
        compiles: bool,
    ) -> None:
        self.student = student
        self.teacher = teacher
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.passes = cfg.SOLVER.ACCUMULATION_STEPS
        self.half_dtype = half_dtype
        self.scaler = scaler
        self.compiles = compiles
        self.prepare_inputs = StepPreparation(cfg, stage, teacher, self._pseudo_labels)

    def __call__(self, step: int, batches: dict[str, Batch]) -> StepResult:
        self.student.zero_grad()
        with compiling(self.compiles):
            inputs = self.prepare_inputs(step, batches)
            passes = [self._backward(one_pass) for one_pass in inputs]
        means = torch.stack([torch.stack([losses[name] for name in passes[0]]) for losses in passes]).mean(0)
        gradients = {parameter: parameter.grad for parameter in self.student.parameters()}
        return StepResult(inputs, dict(zip(passes[0], means, strict=True)), gradients)

    def _pseudo_labels(self, target: Batch) -> Labels:
        with autocast(self.device, self.half_dtype):
            return self.student.pseudo_labels(self.teacher, target)

    def _backward(self, inputs: StepInputs) -> dict[str, Tensor]:
        with autocast(self.device, self.half_dtype):
            losses = self.student(inputs)
        self.scaler.scale(sum(losses.values()) / self.passes).backward()
        return {name: loss.detach().float() for name, loss in losses.items()}
