"""Optimal one-to-one assignment for many problems at once."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from . import native

_SCRATCH_BYTES = 48  # for each row or column of a problem


def assign(costs: Tensor, valid: Tensor) -> Tensor:
    """Match rows to columns at the lowest total cost, as the Hungarian algorithm does.

    Args:
        costs: [..., B, N, Q], for N labels and Q queries in each of B images.
        valid: [B, N], the rows that take part.

    Returns:
        [..., B, N], each row's column. Rows that are not valid, or that are left over, get -1.
    """
    # A diverged step must reach the trainer's check instead of failing here.
    costs = costs.detach().nan_to_num(nan=0, posinf=0, neginf=0)
    if native.takes_cuda_kernel(costs):
        return _on_gpu(costs, valid)
    return _with_scipy(costs, valid)


def _on_gpu(costs: Tensor, valid: Tensor) -> Tensor:
    problems = costs.shape[:-2].numel()
    slots, columns = costs.shape[-2:]
    result = costs.new_full(costs.shape[:-1], -1, dtype=torch.int64)
    native.call_cuda(
        "assign",
        costs.device,
        costs=costs.float().contiguous(),
        valid=valid.contiguous(),
        result=result,
        scratch=costs.new_empty(problems, max(slots, columns), _SCRATCH_BYTES, dtype=torch.uint8),
        problems=problems,
        images=len(valid),
        slots=slots,
        columns=columns,
    )
    return result


def _with_scipy(costs: Tensor, valid: Tensor) -> Tensor:
    problems = costs.cpu().numpy()
    valid_rows = valid.cpu().numpy()
    columns = np.full(problems.shape[:-1], -1)
    for index in np.ndindex(problems.shape[:-2]):
        image = index[-1]
        used = np.flatnonzero(valid_rows[image])
        matched, found = linear_sum_assignment(problems[index][used])
        columns[index][used[matched]] = found
    return torch.from_numpy(columns).to(costs.device)
