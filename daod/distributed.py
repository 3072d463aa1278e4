"""Sums over the ranks of a job."""

import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor


def sum_over_ranks(tensor: Tensor) -> Tensor:
    """A detached copy of the sum. Every rank must call it."""
    total = tensor.detach().clone()
    if comm.get_world_size() > 1:
        dist.all_reduce(total)
    return total
