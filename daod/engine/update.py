"""From each rank's gradients to the new weights."""

import logging
import math
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from ..distributed import average_gradients, sum_over_ranks
from ..errors import DaodError

logger = logging.getLogger(__name__)


class UpdateOutcome(NamedTuple):
    """What all ranks agree on: whether the weights have changed, and whether any rank wants to stop."""

    applied: bool
    stop: bool


class WeightUpdate:
    """Averages the ranks' gradients, clips them and applies them, unless they or a loss are non-finite.

    Args:
        cfg: gives SOLVER.CLIP_GRADIENTS and SOLVER.MAX_SKIPPED_STEPS.
        scaler: the one that has scaled the loss.
    """

    def __init__(self, cfg: CfgNode, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler) -> None:
        self.clip = cfg.SOLVER.CLIP_GRADIENTS
        self.max_skipped = cfg.SOLVER.MAX_SKIPPED_STEPS
        self.optimizer = optimizer
        self.scaler = scaler
        self.skipped_in_a_row = 0

    def __call__(self, step: int, losses: dict[str, Tensor], wants_to_stop: bool) -> UpdateOutcome:
        """Every rank must call it. It logs the losses. The wish to stop travels with them, at no cost."""
        norm = self._clipped_norm()
        stop = norm.new_full((), wants_to_stop)
        *sums, stop_sum = sum_over_ranks(torch.stack([*losses.values(), norm, stop])).tolist()
        values = {
            name: total / comm.get_world_size()
            for name, total in zip([*losses, "grad_norm"], sums, strict=True)
        }
        broken = [name for name, value in values.items() if not math.isfinite(value)]
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if broken else 0
        if broken:
            logger.warning("Step %d is skipped: not finite: %s", step, ", ".join(broken))
        else:
            self.scaler.step(self.optimizer)
            get_event_storage().put_scalars(total_loss=sum(values[name] for name in losses), **values)
        self.scaler.update()
        if self.skipped_in_a_row >= self.max_skipped:
            raise DaodError(
                f"training diverged: {', '.join(broken)} not finite for {self.skipped_in_a_row} steps; "
                "lower SOLVER.BASE_LR or enable SOLVER.CLIP_GRADIENTS"
            )
        return UpdateOutcome(applied=not broken, stop=stop_sum > 0)

    def _clipped_norm(self) -> Tensor:
        """Leaves the gradients as the optimiser takes them, and returns their norm before the clipping."""
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        average_gradients(parameters)
        self.scaler.unscale_(self.optimizer)
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, self.clip.NORM_TYPE, foreach=True)
        if self.clip.ENABLED:
            nn.utils.clip_grads_with_norm_(parameters, self.clip.CLIP_VALUE, norm, foreach=True)
        return norm
