"""MRT's time-driven behaviour."""

import logging
from collections.abc import Sequence

from detectron2.engine import HookBase
from torch import Tensor

from ...modeling.detr.transformer import set_dropout
from .schedule import MAE, SOURCE_ONLY, TEACHING

logger = logging.getLogger(__name__)

# The detector's modules under each name of MRT.RETRAIN.PARTS.
PARTS = {
    "backbone": ("backbone", "neck", "input_proj"),
    "encoder": ("encoder",),
    "decoder": ("decoder",),
    "heads": ("query_embed", "reference_points", "class_embed", "bbox_embed", "refinements", "first_stage"),
}
# The stage at whose start each choice of MRT.RETRAIN.WEIGHTS is copied.
_COPIED_BEFORE = {"initial": SOURCE_ONLY, "source": MAE, "mae": TEACHING}


class StageChanges(HookBase):
    """Dropout only in the first stage, and a fresh MAE decoder for teaching."""

    def before_step(self) -> None:
        trainer = self.trainer
        model = self.trainer.student
        if trainer.iter in (trainer.start_iter, trainer.stage.start):
            set_dropout(model, model.detector.dropout if trainer.stage.name == SOURCE_ONLY else 0.0)
        if trainer.iter == model.schedule.start(TEACHING):
            model.mae.reinitialise(trainer.cfg.SEED + 1)


class SelectiveRetraining(HookBase):
    """Resets parts of the student to earlier weights. The teacher and the optimiser keep their state.

    Args:
        period: teaching epochs between resets.
        parts: keys of `PARTS`.
        weights: when the earlier weights are copied, as in MRT.RETRAIN.WEIGHTS.
    """

    def __init__(self, period: int, parts: Sequence[str], weights: str) -> None:
        self.period = period
        self.parts = parts
        self.copied_before = _COPIED_BEFORE[weights]
        self.saved: dict[str, Tensor] = {}

    def before_step(self) -> None:
        """Acting before a step means that no run ends on a reset."""
        step = self.trainer.iter
        student = self.trainer.student
        if step == student.schedule.start(self.copied_before):
            modules = {module for part in self.parts for module in PARTS[part]}
            state = student.state_dict().items()
            self.saved = {key: tensor.cpu().clone() for key, tensor in state if key.split(".")[0] in modules}
        if student.schedule.ends_period(step, self.period):
            student.load_state_dict(student.state_dict() | self.saved)
            self.trainer.storage.put_scalar("retraining", 1, smoothing_hint=False)
            logger.info("Selective retraining before step %d: reset the %s", step, ", ".join(self.parts))

    def state_dict(self) -> dict[str, Tensor]:
        return self.saved

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.saved = state
