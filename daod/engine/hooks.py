"""The hooks that every run needs."""

from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.layers import FrozenBatchNorm2d
from detectron2.solver import build_lr_scheduler
from detectron2.utils import comm
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import parameters_to_vector

from ..checkpoint.saving import FINAL_MODEL, save_checkpoint
from ..data.cache import FeatureCache, TensorCache
from ..distributed import sum_over_ranks
from ..modeling import DINOv2
from .testing import score_detectors

_LAST_RATE = 0.05  # of a stage that anneals


def is_due(step: int, period: int) -> bool:
    """Whether a period ends with this step."""
    return period > 0 and (step + 1) % period == 0


class OptimizerSchedule(HookBase):
    """Detectron2's learning rate times the stage's factor: a function of the step, with no state to save."""

    def __init__(self, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> None:
        self.scheduler = build_lr_scheduler(cfg, optimizer)

    def before_step(self) -> None:
        stage = self.trainer.stage
        optimizer = self.trainer.optimizer
        if stage.resets_optimizer and self.trainer.iter == stage.start:
            optimizer.state.clear()
        self.scheduler.last_epoch = self.trainer.iter
        factor = stage.lr_factor * (self._annealing() if stage.anneals else 1)
        groups = optimizer.param_groups
        for group, rate in zip(groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate * factor
        base_rate = groups[0]["lr"] * self.trainer.cfg.SOLVER.BASE_LR / (groups[0]["initial_lr"] or 1)
        self.trainer.storage.put_scalar("lr", base_rate, smoothing_hint=False)

    def _annealing(self) -> float:
        steps = self.trainer.stage_steps
        share_left = (steps.stop - self.trainer.iter) / len(steps)
        return min(_LAST_RATE + (1 - _LAST_RATE) * 2 * share_left, 1)


class FeatureCaching(HookBase):
    """If the source's views recur, a frozen backbone computes its features of each view and image once.

    On a GPU that would be slower than computing them again.
    """

    def before_train(self) -> None:
        trainer = self.trainer
        views = trainer.cfg.INPUT.VIEWS
        backbone = getattr(trainer.teacher, "backbone", None)
        if (
            views.ENABLED
            and views.SOURCE_COUNT
            and trainer.device.type == "cpu"
            and isinstance(backbone, DINOv2)
        ):
            backbone.cache = FeatureCache(TensorCache.from_config(trainer.cfg), backbone)
            trainer.student.detector.backbone.cache = backbone.cache


class BatchNormStatistics(HookBase):
    """Trainable batch norms get the mean statistics of all ranks.

    They forget those of a step that changes no weight: one that is skipped, or at a learning rate of 0.
    """

    def before_train(self) -> None:
        norms = [module for module in self.trainer.student.modules() if isinstance(module, _BatchNorm)]
        self.buffers = [buffer for norm in norms for buffer in norm.buffers() if buffer.is_floating_point()]

    def before_step(self) -> None:
        self.before = parameters_to_vector(self.buffers) if self.buffers else None

    def after_step(self) -> None:
        if self.before is not None:
            mean = sum_over_ranks(parameters_to_vector(self.buffers)) / comm.get_world_size()
            has_learnt = self.trainer.step_applied and self.trainer.cfg.SOLVER.BASE_LR > 0
            kept = mean if has_learnt else self.before
            torch._foreach_copy_(self.buffers, kept.split([len(buffer) for buffer in self.buffers]))


class TeacherUpdate(HookBase):
    """The teacher starts as the student at the end of the burn-in, then follows it as an fp32 average.

    Args:
        keep: the share of the teacher that stays at each step.
    """

    def __init__(self, keep: float) -> None:
        self.keep = keep

    def before_train(self) -> None:
        teacher = self.trainer.teacher
        student = self.trainer.student.detector
        pairs: dict[torch.Tensor, torch.Tensor] = {}  # by the teacher's tensor, since modules may share one
        for own, other in zip(teacher.modules(), student.modules(), strict=True):
            if not isinstance(own, FrozenBatchNorm2d):
                pairs |= dict(zip(own.buffers(recurse=False), other.buffers(recurse=False), strict=True))
        for own, other in zip(teacher.parameters(), student.parameters(), strict=True):
            if other.requires_grad:
                pairs[own] = other.detach()
        self.averages = [own for own in pairs if own.is_floating_point()]
        self.currents = [pairs[own] for own in self.averages]
        self.counters = [(own, other) for own, other in pairs.items() if not own.is_floating_point()]

    def after_step(self) -> None:
        trainer = self.trainer
        if trainer.stage.burn_in:
            if not trainer.stage_at(trainer.iter + 1).burn_in:
                trainer.copy_student_to_teacher()
        elif trainer.step_applied:
            torch._foreach_lerp_(self.averages, self.currents, 1 - self.keep)
            for own, other in self.counters:
                own.copy_(other)


class Checkpoints(HookBase):
    """Saves the training state periodically, on a stop signal and at the end; then the final model.

    Args:
        period: in steps.
    """

    def __init__(self, period: int) -> None:
        self.period = period

    def after_step(self) -> None:
        trainer = self.trainer
        if is_due(trainer.iter, self.period) or trainer.iter + 1 == trainer.max_iter or trainer.stop_signal:
            save_checkpoint(trainer.state_dict(), Path(trainer.cfg.OUTPUT_DIR), trainer.iter + 1)

    def after_train(self) -> None:
        trainer = self.trainer
        role, detector = trainer.delivered()
        trainer.save_model(detector, role, Path(trainer.cfg.OUTPUT_DIR, FINAL_MODEL))


class Evaluation(HookBase):
    """Scores the networks in TEST.MODELS. The scores choose nothing.

    Args:
        period: in steps; 0 scores only at the end.
    """

    def __init__(self, period: int) -> None:
        self.period = period

    def after_step(self) -> None:
        trainer = self.trainer
        if (
            is_due(trainer.iter, self.period)
            and trainer.iter + 1 < trainer.max_iter
            and not trainer.stop_signal
        ):
            self._evaluate(trainer.iter + 1)

    def after_train(self) -> None:
        self._evaluate(self.trainer.max_iter)

    def _evaluate(self, steps: int) -> None:
        trainer = self.trainer
        roles = ["student"] if trainer.stage.burn_in else trainer.cfg.TEST.MODELS
        networks = {"teacher": trainer.teacher, "student": trainer.student.detector}
        detectors = {role: networks[role] for role in roles}
        trainer.scores = score_detectors(trainer.cfg, detectors, trainer.domains.test, f"after {steps} steps")
        for role, scores in trainer.scores.items():
            for test_set, score in scores.items():
                for name, value in score.metrics.items():
                    trainer.storage.put_scalar(f"{role}/{test_set}/{name}", value, smoothing_hint=False)
