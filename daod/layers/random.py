"""Counter-based random numbers with one key per image.

A draw depends on the image's key and the draw's purpose alone, not on the rest of the batch or on
earlier draws. So accumulation, more ranks or a resume leave it unchanged, with no state to save.
"""

import math
import zlib

import torch
from torch import Tensor

from .compiled import compiled


def _mix(bits: Tensor) -> Tensor:
    """MurmurHash3's 32-bit finaliser. The masks make int32's arithmetic shifts logical."""
    # Subtracting 2**32 gives the int32 with the same bits as the unsigned constant.
    bits = (bits ^ ((bits >> 16) & 0xFFFF)) * (0x85EBCA6B - 2**32)
    bits = (bits ^ ((bits >> 13) & 0x7FFFF)) * (0xC2B2AE35 - 2**32)
    return bits ^ ((bits >> 16) & 0xFFFF)


def _salt(purpose: str) -> int:
    return zlib.crc32(purpose.encode()) >> 1


def fold_in(keys: Tensor, purpose: str) -> Tensor:
    """Keys [B] int32 whose draws are independent of those of `keys` and of other purposes."""
    return _mix(keys ^ _salt(purpose))


@compiled
def _uniform(keys: Tensor, count: int) -> Tensor:
    counters = _mix(torch.arange(count, dtype=torch.int32, device=keys.device))
    bits = _mix(counters + _mix(keys)[:, None])
    return (bits & 0xFFFFFF) * 2.0**-24  # the 24 bits that fp32 holds exactly


def keyed_uniform(keys: Tensor, purpose: str, *shape: int) -> Tensor:
    """Draw from U[0, 1) for each image.

    Args:
        keys: [B] int32, one for each image.
        purpose: a name for the draw. The same key and purpose give the same numbers.
        shape: of one image's draws.

    Returns:
        [B, *shape] in fp32.
    """
    return _uniform(keys ^ _salt(purpose), math.prod(shape)).view(len(keys), *shape)
