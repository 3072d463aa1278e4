"""The teacher-student trainer that all methods share."""

import contextlib
import logging
import signal
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase, TrainerBase, default_writers
from detectron2.engine.hooks import IterationTimer, PeriodicWriter
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..checkpoint.saving import model_content
from ..checkpoint.weight_files import Weights
from ..checkpoint.weights import load_weights
from ..data import Domains
from ..data.prefetch import DevicePrefetcher
from ..distributed import sum_over_ranks
from ..errors import DaodError, Stopped
from ..evaluation import Score
from ..layers.compiled import compiling
from ..layers.precision import autocast, autocast_dtype
from ..methods import Stage, StepInputs, build_method, build_teacher
from ..structures import Batch, Labels
from . import hooks, monitoring
from .acceleration import pays_to_compile, step_replays
from .interruption import StopRequest, handling_stop_signals
from .optimizer import build_optimizer
from .passes import Passes
from .report_data import ReportData
from .selection import TeacherSelection
from .stages import batches_from, lay_out, needs_target

logger = logging.getLogger(__name__)


class _StepResult(NamedTuple):
    inputs: list[StepInputs]
    losses: dict[str, Tensor]
    gradients: dict[nn.Parameter, Tensor | None]


class Trainer(TrainerBase):
    """Owns precision, accumulation, clipping, ranks and resume. It knows no method by name.

    Hooks may read `student`, `teacher`, `stage`, the step's `inputs` (one per pass) and `step_applied`,
    which is false after a non-finite step.
    """

    iter: int
    start_iter: int

    def __init__(self, cfg: CfgNode, domains: Domains, weights: Weights | None = None) -> None:
        """`cfg` must have its seed and its number of classes set, as `daod.engine.train` does."""
        super().__init__()
        self.cfg, self.domains, self.max_iter = cfg, domains, cfg.SOLVER.MAX_ITER
        self.device = torch.device(cfg.MODEL.DEVICE)
        torch.manual_seed(cfg.SEED)
        self.student = build_method(cfg).train()
        self.teacher = build_teacher(cfg, self.student)
        self.copy_detector(self.student.network, self.teacher)
        self.starts_trained = False
        if weights:
            self.starts_trained = load_weights(self.teacher, weights, domains.classes)
            self.copy_detector(self.teacher, self.student.network)

        self._plan(self.max_iter)
        self.optimizer = build_optimizer(cfg, self.student)
        self.half_dtype = autocast_dtype(self.device) if cfg.SOLVER.AMP.ENABLED else None
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.half_dtype == torch.float16)
        self.model: nn.Module = self.student
        if comm.get_world_size() > 1:  # a stage may leave a branch unused
            self.model = DistributedDataParallel(
                self.student, broadcast_buffers=False, find_unused_parameters=True
            )

        self.inputs: list[StepInputs] = []
        self.step_applied, self.skipped_in_a_row = True, 0
        self._stop_request, self.stop_signal = StopRequest(), 0  # this rank's, and the one all agree on
        self.delivered_steps: int | None = None  # set if an earlier teacher replaced the last
        self.scores: dict[str, dict[str, Score]] = {}  # the latest, by role and test set
        self.register_hooks(self.build_hooks())

    def copy_detector(self, source: nn.Module, destination: nn.Module) -> None:
        """Copy the tensors that the plain detector has."""
        state = source.state_dict()
        destination.load_state_dict(
            destination.state_dict() | {key: state[key] for key in self.teacher.state_dict()}
        )

    def _plan(self, steps: int) -> None:
        self.planned_steps = steps
        stages = self.student.plan(steps, round(self.cfg.TEACHER.BURN_IN * steps))
        self.schedule = lay_out(stages, steps, self.max_iter)
        if not self.domains.target and any(
            needs_target(self.cfg, stage) for stage, span in self.schedule if span
        ):
            architecture = self.cfg.MODEL.META_ARCHITECTURE
            raise DaodError(f"DATASETS.TARGET is empty: {architecture} needs unlabelled images")

    def build_hooks(self) -> list[HookBase | None]:
        cfg, main = self.cfg, comm.is_main_process()
        return [
            IterationTimer(),
            hooks.OptimizerSchedule(cfg, self.optimizer),
            hooks.BatchNormStatistics(),
            hooks.TeacherUpdate(cfg.TEACHER.EMA),
            *self.student.hooks(),
            monitoring.PseudoLabelCounts(),
            monitoring.Pictures(cfg.VIS_PERIOD) if main and cfg.VIS_PERIOD > 0 else None,
            TeacherSelection(cfg) if cfg.TEACHER.SCORE_IMAGES else None,
            hooks.Checkpoints(cfg.SOLVER.CHECKPOINT_PERIOD) if main else None,
            hooks.Evaluation(cfg.TEST.EVAL_PERIOD),
            PeriodicWriter(default_writers(cfg.OUTPUT_DIR, self.max_iter), monitoring.LOG_PERIOD)
            if main
            else None,
            ReportData() if cfg.TEST.REPORT else None,
        ]

    def stage_at(self, step: int) -> Stage:
        return next(stage for stage, steps in self.schedule if min(step, self.max_iter - 1) in steps)

    @property
    def stage(self) -> Stage:
        return self.stage_at(self.iter)

    @property
    def logs_step(self) -> bool:
        """Whether the log is written after this step. Reading a tensor at other times makes the GPU wait."""
        return hooks.is_due(self.iter, monitoring.LOG_PERIOD) or self.iter + 1 == self.max_iter

    def train(self) -> None:
        """Run the remaining steps. After an error or a stop signal, no hook's `after_train` runs."""
        self.iter = self.start_iter
        self.compiles = pays_to_compile(self.cfg, self.max_iter - self.start_iter)
        self.replays = step_replays(self.cfg, [*self.student.modules(), *self._hooks])
        with monitoring.RecentEvents(self.start_iter) as self.storage:
            self.before_train()
            with (
                contextlib.closing(self.load_batches()) as batches,
                handling_stop_signals(self._stop_request),
            ):
                self._batches = DevicePrefetcher(batches, self.device)
                for self.iter in range(self.start_iter, self.max_iter):  # noqa: B020
                    if self.iter in (self.start_iter, self.stage.start):
                        self._start_stage()
                    self.before_step()
                    self.run_step()
                    self.after_step()
                    if self.stop_signal:
                        comm.synchronize()  # until the checkpoint is written
                        message = f"stopped and saved after {self.iter + 1} steps; go on with --resume"
                        raise Stopped(message, self.stop_signal)
            self.iter = self.max_iter
            self.replays.clear()
            self.after_train()

    def load_batches(self) -> Generator[list[Batch], None, None]:
        return batches_from(
            self.start_iter, self.schedule, self.cfg, self.domains, self.student.size_divisibility
        )

    def _start_stage(self) -> None:
        steps = next(steps for _, steps in self.schedule if self.iter in steps)
        logger.info("Stage '%s': steps %d to %d", self.stage.name, self.iter, steps.stop - 1)
        self._passes = Passes(self.cfg, self.stage, self.teacher, self._pseudo_labels)
        self.replays.clear()

    def _pseudo_labels(self, target: Batch) -> Labels:
        with autocast(self.device, self.half_dtype):
            return self.student.pseudo_labels(self.teacher, target)

    def run_step(self) -> None:
        started = time.perf_counter()
        batches = self._batches.take()
        waited = time.perf_counter() - started
        # For parts that use PyTorch's own generator, such as dropout: nothing to save for a resume.
        torch.manual_seed(
            np.random.SeedSequence([self.cfg.SEED, self.iter, comm.get_rank()]).generate_state(1)[0]
        )
        try:
            result = self.replays(self._gradients, batches, self.student.variant(self.iter))
        except torch.OutOfMemoryError as error:
            raise DaodError("out of memory: raise SOLVER.ACCUMULATION_STEPS to split the batch") from error
        self.inputs = [replace(one_pass, step=self.iter) for one_pass in result.inputs]
        for parameter, gradient in result.gradients.items():  # each CUDA graph has its own
            parameter.grad = gradient
        started = time.perf_counter()
        self._batches.fetch_ahead()
        self.storage.put_scalar("data_time", waited + time.perf_counter() - started)
        self._update(result.losses)

    def _gradients(self, batches: list[Batch]) -> _StepResult:
        """All of a step that never waits for the device."""
        self.optimizer.zero_grad()
        with compiling(self.compiles):
            inputs = self._passes(self.iter, batches)
            passes = [self._backward(one_pass, last=one_pass is inputs[-1]) for one_pass in inputs]
        means = torch.stack([torch.stack([losses[name] for name in passes[0]]) for losses in passes]).mean(0)
        gradients = {parameter: parameter.grad for parameter in self.student.parameters()}
        return _StepResult(inputs, dict(zip(passes[0], means, strict=True)), gradients)

    def _backward(self, inputs: StepInputs, last: bool) -> dict[str, Tensor]:
        shared = isinstance(self.model, DistributedDataParallel)
        with self.model.no_sync() if shared and not last else contextlib.nullcontext():  # type: ignore[operator]
            with autocast(self.device, self.half_dtype):
                losses = self.model(inputs)
            self.scaler.scale(sum(losses.values()) / self.cfg.SOLVER.ACCUMULATION_STEPS).backward()
        return {name: loss.detach().float() for name, loss in losses.items()}

    def _update(self, losses: dict[str, Tensor]) -> None:
        """Apply the gradient, unless it or a loss is non-finite on any rank."""
        clip = self.cfg.SOLVER.CLIP_GRADIENTS
        self.scaler.unscale_(self.optimizer)
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, clip.NORM_TYPE, foreach=True)
        if clip.ENABLED:
            nn.utils.clip_grads_with_norm_(parameters, clip.CLIP_VALUE, norm, foreach=True)
        stop = norm.new_full((), self._stop_request.number)
        *sums, stop_sum = sum_over_ranks(torch.stack([*losses.values(), norm, stop])).tolist()
        values = {
            name: total / comm.get_world_size()
            for name, total in zip([*losses, "grad_norm"], sums, strict=True)
        }
        self.stop_signal = int(stop_sum and (self._stop_request.number or signal.SIGTERM))
        broken = [name for name, value in values.items() if not np.isfinite(value)]
        self.step_applied = not broken
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if broken else 0
        if broken:
            logger.warning("Step %d is skipped: not finite: %s", self.iter, ", ".join(broken))
        else:
            self.scaler.step(self.optimizer)
            self.storage.put_scalars(total_loss=sum(values[name] for name in losses), **values)
        self.scaler.update()
        if self.skipped_in_a_row >= self.cfg.SOLVER.MAX_SKIPPED_STEPS:
            raise DaodError(
                f"training diverged: {', '.join(broken)} not finite for {self.skipped_in_a_row} steps; "
                "lower SOLVER.BASE_LR or enable SOLVER.CLIP_GRADIENTS"
            )

    def delivered(self) -> tuple[str, nn.Module]:
        """The role and the plain detector to deploy now. In the burn-in it is a copy of the student."""
        if self.stage.burn_in:
            self.copy_detector(self.student.network, self.teacher)
        return "student" if self.stage.burn_in else "teacher", self.teacher

    def state_dict(self) -> dict[str, Any]:
        role, detector = self.delivered()
        return {
            **model_content(self.cfg, detector, self.domains.classes, role),
            **super().state_dict(),  # the last finished step and the hooks
            "planned_steps": self.planned_steps,
            "student": self.student.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.start_iter = self.iter + 1
        if self.start_iter > self.max_iter:
            raise DaodError(
                f"SOLVER.MAX_ITER is {self.max_iter}, but the run has made {self.start_iter} steps"
            )
        self._plan(state["planned_steps"])
        self.teacher.load_state_dict(state["model"])
        self.student.load_state_dict(state["student"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
