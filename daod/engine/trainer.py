"""The teacher-student trainer that all methods share."""

import contextlib
import logging
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase, TrainerBase, default_writers
from detectron2.engine.hooks import IterationTimer, PeriodicWriter
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..data import Domains, PairedBatches, Photometric
from ..distributed import sum_over_ranks
from ..errors import DaodError
from ..evaluation import Score
from ..modeling import Stage, StepInputs, build_method, build_teacher
from ..structures import Batch
from . import hooks, monitoring
from .checkpoint import model_content
from .optimizer import build_optimizer
from .precision import autocast_dtype
from .weight_files import Weights
from .weights import load_weights

logger = logging.getLogger(__name__)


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
        if weights:
            load_weights(self.teacher, weights, domains.classes)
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
        self.scores: dict[str, dict[str, Score]] = {}  # the latest, by role and test set
        self.register_hooks(self.build_hooks())

    def copy_detector(self, source: nn.Module, destination: nn.Module) -> None:
        """Copy the tensors that the plain detector has."""
        state = source.state_dict()
        destination.load_state_dict(
            destination.state_dict() | {key: state[key] for key in self.teacher.state_dict()}
        )

    def _plan(self, steps: int) -> None:
        """Lay the stages out over `steps`. If a resumed run is longer, its last stage goes on."""
        self.planned_steps = steps
        stages = self.student.plan(steps, round(self.cfg.TEACHER.BURN_IN * steps))
        stages = [stage for stage in stages if stage.start < min(steps, self.max_iter)]
        ends = [stage.start for stage in stages[1:]] + [self.max_iter]
        self.schedule = [(stage, range(stage.start, end)) for stage, end in zip(stages, ends, strict=True)]
        if not self.domains.target and any(stage.loads_target and span for stage, span in self.schedule):
            architecture = self.cfg.MODEL.META_ARCHITECTURE
            raise DaodError(f"DATASETS.TARGET is empty: {architecture} needs unlabelled images")

    def build_hooks(self) -> list[HookBase | None]:
        cfg, main = self.cfg, comm.is_main_process()
        return [
            IterationTimer(),
            hooks.OptimizerSchedule(cfg, self.optimizer),
            hooks.TeacherUpdate(cfg.TEACHER.EMA),
            *self.student.hooks(),
            monitoring.PseudoLabelCounts(),
            monitoring.Pictures(cfg.VIS_PERIOD) if main and cfg.VIS_PERIOD > 0 else None,
            hooks.Checkpoints(cfg.SOLVER.CHECKPOINT_PERIOD) if main else None,
            hooks.Evaluation(cfg.TEST.EVAL_PERIOD),
            PeriodicWriter(default_writers(cfg.OUTPUT_DIR, self.max_iter), monitoring.LOG_PERIOD)
            if main
            else None,
        ]

    def stage_at(self, step: int) -> Stage:
        return next(stage for stage, steps in self.schedule if min(step, self.max_iter - 1) in steps)

    @property
    def stage(self) -> Stage:
        return self.stage_at(self.iter)

    def train(self) -> None:
        """Run the remaining steps. After an error no hook's `after_train` runs."""
        self.iter = self.start_iter
        self._batches = self._load_batches()
        with EventStorage(self.start_iter) as self.storage, contextlib.closing(self._batches):
            self.before_train()
            for step in range(self.start_iter, self.max_iter):
                self.iter = step
                self.before_step()
                self.run_step()
                self.after_step()
            self.iter = self.max_iter
            self.after_train()

    def _load_batches(self) -> Generator[list[Batch], None, None]:
        for stage, steps in self.schedule:
            if steps := range(max(steps.start, self.start_iter), steps.stop):
                logger.info("Stage '%s': steps %d to %d", stage.name, steps.start, steps.stop - 1)
                cfg = self.cfg.clone()
                cfg.merge_from_list([item for pair in stage.input_overrides for item in pair])
                self._augmentations = [
                    Photometric.from_config(cfg.INPUT[key]) for key in ("SOURCE_AUG", "TARGET_AUG")
                ]
                target = self.domains.target if stage.loads_target else []
                batches = PairedBatches(cfg, self.domains.source, target, self.student.size_divisibility)
                yield from batches.iterate(steps, cfg)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half_dtype, enabled=self.half_dtype is not None)

    def run_step(self) -> None:
        started = time.perf_counter()
        batches = [batch.to(self.device) for batch in next(self._batches)]
        self.storage.put_scalar("data_time", time.perf_counter() - started)
        # For parts that use PyTorch's own generator, such as dropout: nothing to save for a resume.
        torch.manual_seed(
            np.random.SeedSequence([self.cfg.SEED, self.iter, comm.get_rank()]).generate_state(1)[0]
        )
        self.optimizer.zero_grad()
        try:
            self.inputs = self._prepare(batches)
            passes = [self._backward(inputs, last=inputs is self.inputs[-1]) for inputs in self.inputs]
        except torch.OutOfMemoryError as error:
            raise DaodError("out of memory: raise SOLVER.ACCUMULATION_STEPS to split the batch") from error
        self._update({name: torch.stack([losses[name] for losses in passes]).mean() for name in passes[0]})

    @torch.no_grad()
    def _prepare(self, batches: list[Batch]) -> list[StepInputs]:
        """Split into passes, augment, and let the teacher label the target."""
        stage, passes = self.stage, self.cfg.SOLVER.ACCUMULATION_STEPS
        pairs = zip(batches, self._augmentations, strict=False)
        sides = [[augment(chunk) for chunk in batch.chunks(passes)] for batch, augment in pairs]
        if stage.pseudo_labels:
            with self._autocast():
                sides[1] = [replace(c, labels=self.student.pseudo_labels(self.teacher, c)) for c in sides[1]]
        teacher = None if stage.burn_in else self.teacher
        chunks = zip(*map(_with_mean_boxes, sides), strict=True)
        return [StepInputs(self.iter, stage, *pair, teacher=teacher) for pair in chunks]  # type: ignore[misc]

    def _backward(self, inputs: StepInputs, last: bool) -> dict[str, Tensor]:
        shared = isinstance(self.model, DistributedDataParallel)
        with self.model.no_sync() if shared and not last else contextlib.nullcontext():  # type: ignore[operator]
            with self._autocast():
                losses = self.model(inputs)
            self.scaler.scale(sum(losses.values()) / len(self.inputs)).backward()
        return {name: loss.detach().float() for name, loss in losses.items()}

    def _update(self, losses: dict[str, Tensor]) -> None:
        """Apply the gradient, unless it or a loss is non-finite on any rank."""
        clip = self.cfg.SOLVER.CLIP_GRADIENTS
        self.scaler.unscale_(self.optimizer)
        parameters = [parameter for parameter in self.student.parameters() if parameter.grad is not None]
        norm = nn.utils.get_total_norm(
            [p.grad for p in parameters if p.grad is not None], clip.NORM_TYPE, foreach=True
        )
        means = sum_over_ranks(torch.stack([*losses.values(), norm])) / comm.get_world_size()
        values = dict(zip([*losses, "grad_norm"], means.tolist(), strict=True))
        broken = [name for name, value in values.items() if not np.isfinite(value)]
        self.step_applied = not broken
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if broken else 0
        if broken:
            logger.warning("Step %d is skipped: not finite: %s", self.iter, ", ".join(broken))
        else:
            if clip.ENABLED:
                nn.utils.clip_grads_with_norm_(parameters, clip.CLIP_VALUE, norm, foreach=True)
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


def _with_mean_boxes(chunks: list[Batch]) -> list[Batch]:
    boxes = sum_over_ranks(torch.stack([chunk.labels.valid.sum() for chunk in chunks]).sum())
    mean = boxes.clamp(min=1) / (sum(map(len, chunks)) * comm.get_world_size())
    return [replace(chunk, mean_boxes=mean.expand(len(chunk))) for chunk in chunks]
