"""Non-maximum suppression with padded input and output."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms


@torch.no_grad()
def padded_nms(
    boxes: Tensor, scores: Tensor, groups: Tensor, valid: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    """Greedy NMS within each image and group.

    Args:
        boxes: [B, N, 4]. `scores`, `groups` and `valid` are [B, N].
    Returns:
        Indices [B, min(limit, N)] of the survivors, best first, and which of those slots are used.
    """
    indices = groups.new_full((len(boxes), min(limit, boxes.shape[1])), -1)
    for image, row in enumerate(indices):
        candidates = valid[image].nonzero()[:, 0]
        inputs = (tensor[image, candidates] for tensor in (boxes, scores, groups))
        kept = candidates[batched_nms(*inputs, threshold)[:limit]]
        row[: len(kept)] = kept
    return indices.clamp(min=0), indices >= 0
