"""Watching the teacher without target labels, and going back to an earlier one after a collapse."""

import logging
from functools import cached_property
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase

from ..data import Dataset
from ..data.checks import spread_sample
from ..evaluation.agreement import agreement
from ..modeling import BatchPredictor
from .hooks import is_due

logger = logging.getLogger(__name__)

_LEAST_IMAGES = 50  # on fewer, chance alone moves the score by more than the tolerance


def has_collapsed(last: float, best: float, tolerance: float) -> bool:
    return last < (1 - tolerance) * best


class TeacherSelection(HookBase):
    """Scores the teacher at each periodic checkpoint and after the last step."""

    def __init__(self, cfg: CfgNode) -> None:
        self.period = cfg.SOLVER.CHECKPOINT_PERIOD
        self.images, self.tolerance = cfg.TEACHER.SCORE_IMAGES, cfg.TEACHER.SCORE_TOLERANCE
        self.state: dict[str, Any] = {}  # the last score, and the best one with its steps and weights

    @cached_property
    def _samples(self) -> list[Dataset]:
        targets = self.trainer.domains.target
        return [spread_sample(target, -(-self.images // len(targets))) for target in targets]

    def after_step(self) -> None:
        trainer, steps = self.trainer, self.trainer.iter + 1
        starts_teaching = trainer.stage_at(steps).pseudo_labels and not trainer.stage.pseudo_labels
        due = trainer.stage.pseudo_labels and (is_due(trainer.iter, self.period) or steps == trainer.max_iter)
        if not (starts_teaching or due):
            return
        predictor, domains = BatchPredictor(trainer.cfg, trainer.teacher, trainer.half_dtype), trainer.domains
        scores = [agreement(trainer.cfg, predictor, sample, domains.source) for sample in self._samples]
        score = sum(scores) / len(scores)
        trainer.storage.put_scalar("agreement", score, smoothing_hint=False)
        logger.info("Label-free agreement on the target after %d steps: %.1f", steps, score)
        self.state["last"] = score
        if score >= self.state.get("best", 0):
            weights = {
                key: tensor.to("cpu", copy=True) for key, tensor in trainer.teacher.state_dict().items()
            }
            self.state |= {"best": score, "steps": steps, "weights": weights}

    def after_train(self) -> None:
        state = self.state
        fell = state and has_collapsed(state["last"], state["best"], self.tolerance)
        if fell and sum(map(len, self._samples)) >= _LEAST_IMAGES:
            logger.warning(
                "The agreement fell from %.1f to %.1f, so self-training may have collapsed. "
                "Delivering the teacher after %d steps; the last one is in the last checkpoint",
                *(state[key] for key in ("best", "last", "steps")),
            )
            self.trainer.teacher.load_state_dict(state["weights"])
            self.trainer.delivered_steps = state["steps"]

    def state_dict(self) -> dict[str, Any]:
        return self.state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = state
