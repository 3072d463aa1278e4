"""Optimal one-to-one assignment for many problems at once."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor


def assign(costs: Tensor, valid: Tensor) -> Tensor:
    """The column [..., B, N] that each row of `costs` [..., B, N, Q] gets, at the lowest total cost.

    Rows that are not `valid` [B, N], or that are left over, get -1. All problems share one transfer.
    """
    # A diverged step must reach the trainer's check instead of failing here.
    problems, rows = costs.detach().nan_to_num(0, 0, 0).cpu().numpy(), valid.cpu().numpy()
    columns = np.full(problems.shape[:-1], -1)
    for index in np.ndindex(problems.shape[:-2]):
        (used,) = rows[index[-1]].nonzero()
        matched, found = linear_sum_assignment(problems[index][used])
        columns[index][used[matched]] = found
    return torch.from_numpy(columns).to(costs.device)
