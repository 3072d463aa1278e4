"""Watching the teacher without target labels, and keeping an earlier one in case it has collapsed."""

import copy
import json
import logging
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm

from ..checkpoint.saving import save_atomically
from ..data import Dataset
from ..data.checks import spread_samples
from ..evaluation.agreement import agreement
from ..modeling import BatchPredictor
from ..report.fall import FALL_FILE, Fall
from .hooks import is_due
from .testing import score_detectors
from .threshold import set_threshold

logger = logging.getLogger(__name__)


def has_collapsed(last: float, best: float, tolerance: float) -> bool:
    """Whether the last label-free score is below the best by more than that share of it."""
    return last < (1 - tolerance) * best


class TeacherSelection(HookBase):
    """Gives the teacher a label-free score when teaching starts, at each checkpoint and at the end.

    The score can show a collapse but cannot rank, so it never chooses the final model. If the last score
    is well below the best, the best-scoring teacher is saved too, and both are scored on the test sets.

    Args:
        cfg: gives the period (SOLVER.CHECKPOINT_PERIOD), TEACHER.SCORE_IMAGES and TEACHER.SCORE_TOLERANCE.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self.period = cfg.SOLVER.CHECKPOINT_PERIOD
        self.images = cfg.TEACHER.SCORE_IMAGES
        self.tolerance = cfg.TEACHER.SCORE_TOLERANCE
        self.state: dict[str, Any] = {}  # the last score, and the best one with its steps and weights

    @cached_property
    def _samples(self) -> list[Dataset]:
        return spread_samples(self.trainer.domains.target, self.images)

    def after_step(self) -> None:
        trainer = self.trainer
        steps = trainer.iter + 1
        if trainer.stage.is_taught:
            due = is_due(trainer.iter, self.period) or steps == trainer.max_iter
        else:
            due = trainer.stage_at(steps).is_taught
        if due:
            self._score_teacher(steps)

    def _score_teacher(self, steps: int) -> None:
        trainer = self.trainer
        predictor = BatchPredictor(trainer.cfg, trainer.teacher, trainer.half_dtype)
        scores = [agreement(trainer.cfg, predictor, part, trainer.domains.source) for part in self._samples]
        score = sum(scores) / len(scores)
        trainer.storage.put_scalar("agreement", score, smoothing_hint=False)
        logger.info("Label-free agreement on the target after %d steps: %.1f", steps, score)
        self.state["last"] = score
        if score >= self.state.get("best", 0):
            tensors = trainer.teacher.state_dict()
            weights = {key: tensor.to("cpu", copy=True) for key, tensor in tensors.items()}
            self.state |= {"best": score, "steps": steps, "weights": weights}

    def after_train(self) -> None:
        record = Path(self.trainer.cfg.OUTPUT_DIR, FALL_FILE)
        if self.state and has_collapsed(self.state["last"], self.state["best"], self.tolerance):
            fall = self._keep_earlier_teacher()
            logger.warning(fall.describe())
            if comm.is_main_process():
                save_atomically(json.dumps(asdict(fall)), record)
        elif comm.is_main_process():
            record.unlink(missing_ok=True)  # a run that was lengthened may have recovered

    def _keep_earlier_teacher(self) -> Fall:
        trainer = self.trainer
        steps = self.state["steps"]
        earlier = copy.deepcopy(trainer.teacher)
        earlier.load_state_dict(self.state["weights"])
        set_threshold(trainer, earlier)
        path = Path(trainer.cfg.OUTPUT_DIR, f"model_{steps:07d}.pth")
        if comm.is_main_process():
            trainer.save_model(earlier, "teacher", path)

        teachers = {"earlier": earlier, "last": trainer.teacher}
        when = "as the label-free score fell"
        scores = score_detectors(trainer.cfg, teachers, trainer.domains.test, when, str(FALL_FILE.parent))
        ap50 = {
            role: {test_set: score.metrics["AP50"] for test_set, score in scores.get(role, {}).items()}
            for role in teachers
        }
        return Fall(self.state["best"], self.state["last"], steps, path.name, ap50["earlier"], ap50["last"])

    def state_dict(self) -> dict[str, Any]:
        return self.state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = state
