"""Optimal one-to-one assignment for many problems at once."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from . import native

_SCRATCH_BYTES = 48  # for each row or column of a problem


def assign(costs: Tensor, valid: Tensor) -> Tensor:
    """The column [..., B, N] that each row of `costs` [..., B, N, Q] gets, at the lowest total cost.

    Rows that are not `valid` [B, N], or that are left over, get -1.
    """
    # A diverged step must reach the trainer's check instead of failing here.
    costs = costs.detach().nan_to_num(0, 0, 0)
    return (_on_gpu if native.takes_cuda_kernel(costs) else _with_scipy)(costs, valid)


def _on_gpu(costs: Tensor, valid: Tensor) -> Tensor:
    columns = costs.new_full(costs.shape[:-1], -1, dtype=torch.int64)
    problems, sides = costs.shape[:-2].numel(), costs.shape[-2:]
    scratch = costs.new_empty(problems, max(sides), _SCRATCH_BYTES, dtype=torch.uint8)
    tensors = costs.float().contiguous(), valid.contiguous(), columns, scratch
    native.call_cuda("assign", costs.device, *tensors, problems, len(valid), *sides)
    return columns


def _with_scipy(costs: Tensor, valid: Tensor) -> Tensor:
    problems, rows = costs.cpu().numpy(), valid.cpu().numpy()
    columns = np.full(problems.shape[:-1], -1)
    for index in np.ndindex(problems.shape[:-2]):
        (used,) = rows[index[-1]].nonzero()
        matched, found = linear_sum_assignment(problems[index][used])
        columns[index][used[matched]] = found
    return torch.from_numpy(columns).to(costs.device)
