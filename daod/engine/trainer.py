"""The teacher-student trainer that all methods share."""

import contextlib
import functools
import logging
import signal
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase, TrainerBase, default_writers
from detectron2.engine.hooks import IterationTimer, PeriodicWriter
from detectron2.utils import comm
from detectron2.utils.events import EventWriter

from ..checkpoint.saving import model_content, save_model
from ..checkpoint.weight_files import Weights
from ..checkpoint.weights import load_weights
from ..data import Dataset, Domains
from ..data.prefetch import DevicePrefetcher
from ..data.statistics import class_statistics
from ..data.streams import TARGET
from ..distributed import copy_from_first_rank
from ..errors import DaodError, Stopped
from ..evaluation import Score
from ..layers.device import on_device
from ..layers.precision import autocast_dtype
from ..methods import Stage, StepInputs, build_detector, build_method
from ..modeling import Detector
from ..structures import Batch
from . import hooks, monitoring
from .acceleration import pays_to_compile, step_replays
from .heap import keeping_freed_memory
from .interruption import StopRequest, handling_stop_signals
from .labeller import Labeller, LabellerScores
from .optimizer import build_optimizer
from .output import locked
from .report_data import ReportData
from .selection import TeacherSelection
from .stages import batches_from, lay_out, require_streams
from .step import ForwardBackward, StepResult
from .target_labels import TargetLabels
from .threshold import OwnThreshold
from .update import WeightUpdate
from .work import TimeLeft, Work

logger = logging.getLogger(__name__)


class Trainer(TrainerBase):
    """Owns precision, accumulation, clipping, ranks and resume. It knows no method by name.

    Args:
        cfg: with its seed and its number of classes set, as `daod.engine.train` does.
        weights: what the student and the teacher start from.
        labeller: the model in TEACHER.LABELLER.
        writers: they get the logged values, beside the console, metrics.json and TensorBoard.

    Attributes:
        student: the `Method`. Its detector is `student.detector`.
        teacher: a frozen `Detector`.
        inputs: the last step's `StepInputs`, one for each pass.
        step_applied: false after a step that was skipped as non-finite.
        scores: the latest ones, by role and test set.
        source_statistics, records: go into every saved file.
    """

    iter: int
    start_iter: int

    def __init__(
        self,
        cfg: CfgNode,
        domains: Domains,
        weights: Weights | None = None,
        labeller: Labeller | None = None,
        writers: Sequence[EventWriter] = (),
    ) -> None:
        super().__init__()
        self.cfg = cfg
        self.domains = domains
        self.labeller = labeller
        self.max_iter = cfg.SOLVER.MAX_ITER
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.source_statistics = class_statistics(domains.source)
        self.records: dict[str, Any] = {}
        torch.manual_seed(cfg.SEED)
        self.student = build_method(cfg).train()
        if labeller:
            self.student.learn_from(labeller.model.detector)
        self.teacher = build_detector(cfg)
        self.starts_trained = bool(weights and load_weights(self.student.detector, weights, domains.classes))
        if weights and weights.threshold:  # a run without a source keeps it
            self.teacher.usual_threshold = weights.threshold
        copy_from_first_rank(self.student.parameters())
        self.copy_student_to_teacher()

        self._plan(self.max_iter)
        self.optimizer = build_optimizer(cfg, self.student)
        self.half_dtype = autocast_dtype(self.device) if cfg.SOLVER.AMP.ENABLED else None
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.half_dtype == torch.float16)
        self._update = WeightUpdate(cfg, self.optimizer, self.scaler)

        self.inputs: list[StepInputs] = []
        self.step_applied = True
        self._stop_request = StopRequest()  # this rank's
        self.stop_signal = 0  # the one that all ranks agree on
        self.scores: dict[str, dict[str, Score]] = {}
        self._target_labels = TargetLabels()
        self._further_writers = writers
        self.register_hooks(self.build_hooks())

    def copy_student_to_teacher(self) -> None:
        self.teacher.load_state_dict(self.student.detector.state_dict())

    def _plan(self, steps: int) -> None:
        self.planned_steps = steps
        stages = self.student.plan(steps, round(self.cfg.TEACHER.BURN_IN * steps))
        self.schedule = lay_out(stages, steps, self.max_iter)
        require_streams(self.cfg, self.schedule, self.domains)

    def build_hooks(self) -> list[HookBase | None]:
        cfg = self.cfg
        main = comm.is_main_process()
        scores_teacher = cfg.TEACHER.SCORE_IMAGES and self.domains.source and not self.labeller
        return [
            IterationTimer(),
            hooks.FeatureCaching(),
            hooks.OptimizerSchedule(cfg, self.optimizer),
            hooks.BatchNormStatistics(),
            hooks.TeacherUpdate(cfg.TEACHER.EMA),
            *self.student.hooks(),
            self._target_labels,
            monitoring.PseudoLabelCounts(),
            monitoring.Pictures(cfg.VIS_PERIOD) if main and cfg.VIS_PERIOD > 0 else None,
            TeacherSelection(cfg) if scores_teacher else None,
            OwnThreshold(),
            hooks.Checkpoints(cfg.SOLVER.CHECKPOINT_PERIOD) if main else None,
            hooks.Evaluation(cfg.TEST.EVAL_PERIOD),
            PeriodicWriter(self.build_writers(), monitoring.LOG_PERIOD) if main else None,
            LabellerScores() if self.labeller else None,
            ReportData() if cfg.TEST.REPORT else None,
        ]

    def build_writers(self) -> list[EventWriter]:
        _, *files = default_writers(self.cfg.OUTPUT_DIR, self.max_iter)
        printer = monitoring.MetricPrinter(self.max_iter, lambda steps: self.time_left.seconds(steps))
        return [printer, *files, *self._further_writers]

    def stage_at(self, step: int) -> Stage:
        return next(stage for stage, steps in self.schedule if min(step, self.max_iter - 1) in steps)

    @property
    def stage(self) -> Stage:
        return self.stage_at(self.iter)

    @property
    def stage_steps(self) -> range:
        return next(steps for stage, steps in self.schedule if stage is self.stage)

    @property
    def logs_step(self) -> bool:
        """Whether the log is written after this step. Reading a tensor at other times makes the GPU wait."""
        return hooks.is_due(self.iter, monitoring.LOG_PERIOD) or self.iter + 1 == self.max_iter

    @functools.cached_property
    def compiles(self) -> bool:
        return pays_to_compile(self.cfg, self.max_iter - self.start_iter)

    def train(self) -> None:
        """Run the remaining steps. After an error or a stop signal, no hook's `after_train` runs."""
        self.iter = self.start_iter
        self.time_left = TimeLeft(Work.of(self.cfg, self.domains, self.schedule), self.start_iter)
        self.replays = step_replays(self.cfg, [*self.student.modules(), *self._hooks])
        with (
            locked(self.cfg.OUTPUT_DIR),
            on_device(self.device),
            keeping_freed_memory(self.device),
            monitoring.RecentEvents(self.start_iter) as self.storage,
        ):
            self.before_train()
            try:
                self._run_steps()
            finally:
                self.replays.clear()  # a graph that is freed later, during another's recording, breaks that
            self.iter = self.max_iter
            self.after_train()

    def _run_steps(self) -> None:
        with contextlib.closing(self.load_batches()) as batches, handling_stop_signals(self._stop_request):
            self._batches = DevicePrefetcher(batches, self.device)
            for self.iter in range(self.start_iter, self.max_iter):  # noqa: B020
                if self.iter in (self.start_iter, self.stage.start):
                    self._start_stage()
                self.before_step()
                self.run_step()
                self.time_left.step_ended(self.iter + 1)
                self.after_step()
                if self.stop_signal:
                    comm.synchronize()  # until the checkpoint is written
                    message = f"stopped and saved after {self.iter + 1} steps; go on with --resume"
                    raise Stopped(message, self.stop_signal)

    def load_batches(self) -> Generator[dict[str, Batch], None, None]:
        return batches_from(
            self.start_iter, self.schedule, self.cfg, self._datasets_of, self.teacher.size_divisibility
        )

    def _datasets_of(self, stage: Stage, stream: str) -> list[Dataset]:
        if stage.fixed_labels and stream == TARGET:
            return self._target_labels.datasets()
        return self.domains.streams[stream]

    def forward_backward(self, cfg: CfgNode, stage: Stage) -> ForwardBackward:
        networks = self.student, self.teacher
        return ForwardBackward(cfg, stage, *networks, self.half_dtype, self.scaler, self.compiles)

    def _start_stage(self) -> None:
        logger.info("Stage '%s': steps %d to %d", self.stage.name, self.iter, self.stage_steps.stop - 1)
        self._forward_backward = self.forward_backward(self.cfg, self.stage)
        self.replays.clear()

    def run_step(self) -> None:
        started = time.perf_counter()
        batches = self._batches.take()
        waited = time.perf_counter() - started
        # For parts that use PyTorch's own generator, such as dropout: nothing to save for a resume.
        torch.manual_seed(
            np.random.SeedSequence([self.cfg.SEED, self.iter, comm.get_rank()]).generate_state(1)[0]
        )
        result = self._gradients(batches)
        self.inputs = [replace(one_pass, step=self.iter) for one_pass in result.inputs]
        for parameter, gradient in result.gradients.items():  # each CUDA graph has its own
            parameter.grad = gradient
        started = time.perf_counter()
        if self.stage_at(self.iter + 1) is self.stage:  # a hook may prepare the next stage's data
            self._batches.fetch_ahead()
        self.storage.put_scalar("data_time", waited + time.perf_counter() - started)

        outcome = self._update(self.iter, result.losses, wants_to_stop=self._stop_request.number > 0)
        self.step_applied = outcome.applied
        if outcome.stop:
            self.stop_signal = self._stop_request.number or signal.SIGTERM

    def _gradients(self, batches: dict[str, Batch]) -> StepResult:
        def passes(same_batches: list[Batch]) -> StepResult:
            return self._forward_backward(self.iter, dict(zip(batches, same_batches, strict=True)))

        try:
            return self.replays(passes, list(batches.values()), self.student.variant(self.iter))
        except torch.OutOfMemoryError as error:
            raise DaodError("out of memory: raise SOLVER.ACCUMULATION_STEPS to split the batch") from error

    def delivered(self) -> tuple[str, Detector]:
        """The role and the detector to deploy now. In the burn-in it is a copy of the student."""
        if self.stage.burn_in:
            self.copy_student_to_teacher()
            return "student", self.teacher
        return "teacher", self.teacher

    def _model_content(self, detector: Detector, role: str) -> dict[str, Any]:
        content = model_content(detector, self.domains.classes, role)
        return content | {"source_statistics": self.source_statistics, "records": self.records}

    def save_model(self, detector: Detector, role: str, path: Path) -> None:
        save_model(self.cfg, self._model_content(detector, role), path)

    def state_dict(self) -> dict[str, Any]:
        role, detector = self.delivered()
        return {
            **self._model_content(detector, role),
            "config": self.cfg.dump(),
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
        self.records = state["records"]
        self.source_statistics = self.source_statistics or state["source_statistics"]
        self.teacher.load_state_dict(state["model"])
        self.teacher.usual_threshold = state["threshold"]
        self.student.load_state_dict(state["student"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
