"""The Huber loss with a moving transition point (Eq. 10)."""

import torch
from detectron2.engine import HookBase
from torch import Tensor, nn

from ...distributed import sum_over_ranks


class MovingHuber(nn.Module):
    """H_σ, where σ is the mean absolute error of all earlier steps, but at least `min_sigma`."""

    history: Tensor
    pending: Tensor

    def __init__(self, min_sigma: float) -> None:
        super().__init__()
        self.min_sigma = min_sigma
        # Each is (sum of the passes' mean errors, passes). A step's own passes stay pending until it
        # ends, so that all its chunks and ranks use one σ.
        self.register_buffer("history", torch.zeros(2, dtype=torch.float64))
        self.register_buffer("pending", torch.zeros(2, dtype=torch.float64), persistent=False)

    @property
    def sigma(self) -> Tensor:
        return (self.history[0] / self.history[1].clamp(min=1)).clamp(min=self.min_sigma).float()

    def forward(self, errors: Tensor, valid: Tensor) -> Tensor:
        """H_σ of `errors` [B, R, 4], zero where not `valid` [B, R]. Each image counts as one pass."""
        sizes, sigma = errors.abs() * valid[..., None], self.sigma
        pass_means = sizes.detach().mean(-1).sum(1) / valid.sum(1).clamp(min=1)
        self.pending += torch.stack([pass_means.sum(), valid.any(1).sum()])
        return torch.where(sizes < sigma, sizes.square() / 2, sigma * (sizes - sigma / 2))


class SigmaUpdate(HookBase):
    """Moves each σ after a step, by the errors of all ranks."""

    def __init__(self, losses: dict[str, MovingHuber]) -> None:
        self.losses = losses

    def after_step(self) -> None:
        for name, loss in self.losses.items():
            if self.trainer.step_applied:
                loss.history += sum_over_ranks(loss.pending)
            loss.pending.zero_()
            self.trainer.storage.put_scalar(f"sigma/{name}", loss.sigma, smoothing_hint=False)
