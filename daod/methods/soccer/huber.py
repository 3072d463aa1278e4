"""The Huber loss with a moving transition point (Eq. 10)."""

import torch
from detectron2.engine import HookBase
from torch import Tensor, nn

from ...structures import masked_mean
from ..totals import RunningTotals


class MovingHuber(nn.Module):
    """H_σ, where σ is the mean absolute error of all earlier steps, but at least `min_sigma`.

    Args:
        min_sigma: in the units of the box head's deltas.
    """

    def __init__(self, min_sigma: float) -> None:
        super().__init__()
        self.min_sigma = min_sigma
        self.errors = RunningTotals(2)  # the sum of the passes' mean errors, and the passes

    @property
    def sigma(self) -> Tensor:
        total, passes = self.errors.totals
        return (total / passes.clamp(min=1)).clamp(min=self.min_sigma).float()

    def forward(self, errors: Tensor, valid: Tensor) -> Tensor:
        """H_σ of `errors` [B, R, 4], zero where not `valid` [B, R]. Each image counts as one pass."""
        sizes = errors.abs() * valid[..., None]
        sigma = self.sigma
        pass_means = masked_mean(sizes.detach().mean(-1), valid)
        self.errors.add(torch.stack([pass_means.sum(), valid.any(1).sum()]))
        return torch.where(sizes < sigma, sizes.square() / 2, sigma * (sizes - sigma / 2))


class SigmaUpdate(HookBase):
    """Moves each σ after a step, by the errors of all ranks.

    Args:
        losses: by the name under which their σ is logged.
    """

    def __init__(self, losses: dict[str, MovingHuber]) -> None:
        self.losses = losses

    def after_step(self) -> None:
        for name, loss in self.losses.items():
            loss.errors.end_step(self.trainer.step_applied)
            if self.trainer.logs_step:
                self.trainer.storage.put_scalar(f"sigma/{name}", loss.sigma, smoothing_hint=False)
