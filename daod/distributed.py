"""What the ranks of a job share. Every rank must call each of these functions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor, nn

from .layers.replay import outside_graph

_alone = ContextVar("alone", default=False)


def sum_over_ranks(tensor: Tensor) -> Tensor:
    """A detached copy of the sum. In a recorded step, the ranks meet between two CUDA graphs."""
    total = tensor.detach().clone()
    if comm.get_world_size() > 1 and not _alone.get():
        outside_graph(partial(dist.all_reduce, total))
    return total


@contextmanager
def without_other_ranks() -> Iterator[None]:
    """For a trial that may fail on one rank: `sum_over_ranks` gives this rank's term, and waits for none."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def from_first_rank[Result](work: Callable[[], Result]) -> Result:
    """Only the first rank does the work, such as writing a file or timing itself. All get its result."""
    return comm.all_gather(work() if comm.is_main_process() else None)[0]


@torch.no_grad()
def copy_from_first_rank(parameters: Iterable[nn.Parameter]) -> None:
    if comm.get_world_size() > 1:
        for parameter in parameters:
            shared = parameter.contiguous()
            dist.broadcast(shared, src=0)
            parameter.copy_(shared)


@torch.no_grad()
def average_gradients(parameters: Sequence[nn.Parameter]) -> None:
    """Replace each gradient by its mean over the ranks, in one exchange. One that no rank has stays None."""
    ranks = comm.get_world_size()
    if ranks == 1:
        return
    lengths = [parameter.numel() for parameter in parameters]
    message = parameters[0].new_zeros(sum(lengths) + len(parameters))
    *parts, ranks_without = message.split([*lengths, len(parameters)])
    # Fused optimisers need each gradient laid out like its parameter.
    means = [part.as_strided(own.shape, own.stride()) for part, own in zip(parts, parameters, strict=True)]
    gradients = {index: own.grad for index, own in enumerate(parameters) if own.grad is not None}
    torch._foreach_copy_([means[index] for index in gradients], list(gradients.values()))
    is_unused = [parameter.grad is None for parameter in parameters]
    ranks_without.copy_(torch.tensor(is_unused), non_blocking=True)

    dist.all_reduce(message)
    if any(is_unused):  # only then must this rank wait for the device, to learn what the others have used
        is_unused = (ranks_without == ranks).tolist()
    message /= ranks
    for parameter, mean, unused in zip(parameters, means, is_unused, strict=True):
        parameter.grad = None if unused else mean
