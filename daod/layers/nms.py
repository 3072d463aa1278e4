"""Non-maximum suppression with padded input and output."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from . import native


@torch.no_grad()
def padded_nms(
    boxes: Tensor, scores: Tensor, groups: Tensor, valid: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    """Greedy NMS within each image and group.

    Args:
        boxes: [B, N, 4]. `scores`, `groups` (int64) and `valid` are [B, N].
    Returns:
        Indices [B, min(limit, N)] of the survivors, best first, and which of those slots are used.
    """
    indices = groups.new_full((len(boxes), min(limit, boxes.shape[1])), -1)
    if native.takes_cuda_kernel(boxes):
        order = torch.where(valid, scores.nan_to_num(), -torch.inf).argsort(
            dim=1, descending=True, stable=True
        )
        inputs = native.packed_boxes(boxes), groups.contiguous(), valid.contiguous(), order
        scratch = inputs[0].new_empty(*indices.shape, 4), torch.empty_like(indices, dtype=torch.int32)
        sizes = *valid.shape, indices.shape[1]
        native.call_cuda("nms", boxes.device, *inputs, indices, *scratch, *sizes, float(threshold))
    else:
        for image, row in enumerate(indices):
            candidates = valid[image].nonzero()[:, 0]
            own = (tensor[image, candidates] for tensor in (boxes, scores, groups))
            kept = candidates[batched_nms(*own, threshold)[:limit]]
            row[: len(kept)] = kept
    return indices.clamp(min=0), indices >= 0
