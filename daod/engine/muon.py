"""Muon (Jordan et al., 2024) for a whole network. PyTorch's own takes only matrices."""

import math
from typing import Any

import torch
from torch import Tensor

from ..layers.precision import autocast_dtype

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
_ADAMW_SIZE = 0.2  # the root mean square of AdamW's usual update, so that one rate suits both rules


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with all its singular values moved to about 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    if autocast_dtype(matrix.device) == torch.bfloat16:
        matrix = matrix.bfloat16()
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


class Muon(torch.optim.AdamW):
    """AdamW, but the weights of groups marked `"hidden": True` follow their orthogonalised momentum."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        for group in groups:
            if group["hidden"]:
                for weight in group["params"]:
                    if weight.grad is not None:
                        self._update(weight, weight.grad, group["lr"], group["weight_decay"])
        self.param_groups = [group for group in groups if not group["hidden"]]
        try:
            super().step()
        finally:
            self.param_groups = groups

    def _update(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        state = self.state[weight]
        if not state:
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}  # AdamW loads a step
        state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        # With the input channels last, as they lie in memory, flattening copies nothing.
        nesterov = gradient.lerp(state["momentum"], _MOMENTUM).movedim(1, -1)
        update = orthogonalised(nesterov.flatten(1))
        weight.mul_(1 - rate * decay)
        size = _ADAMW_SIZE * math.sqrt(max(update.shape))
        weight.movedim(1, -1).add_(update.reshape(nesterov.shape), alpha=-rate * size)
