"""Non-maximum suppression with padded input and output."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms, nms

from . import native


@torch.no_grad()
def padded_nms(
    boxes: Tensor, scores: Tensor, groups: Tensor, valid: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    """Greedy NMS within each image and group.

    Args:
        boxes: [B, N, 4].
        scores: [B, N].
        groups: [B, N] int64, such as classes or pyramid levels. Only boxes of one group suppress each other.
        valid: [B, N], the slots that hold a box.
        threshold: a box is suppressed if its IoU with a better survivor is above this.
        limit: the most boxes to keep in an image.

    Returns:
        Indices [B, min(limit, N)] of the survivors, best first, and which of those slots are used.
    """
    width = torch.sym_min(limit, boxes.shape[1])
    if native.takes_cuda_kernel(boxes):
        indices = _on_gpu(boxes, scores, groups, valid, threshold, width)
    else:
        by_image = [
            _in_one_image(boxes[image], scores[image], groups[image], valid[image], threshold, width)
            for image in range(len(boxes))
        ]
        indices = torch.stack(by_image)
    return indices.clamp(min=0), indices >= 0


def _on_gpu(
    boxes: Tensor, scores: Tensor, groups: Tensor, valid: Tensor, threshold: float, width: int
) -> Tensor:
    """Indices [B, width], padded with -1."""
    images, count = valid.shape
    kept = groups.new_full((images, width), -1)
    valid_scores = torch.where(valid, scores.nan_to_num(), -torch.inf)
    native.call_cuda(
        "nms",
        boxes.device,
        boxes=native.packed_boxes(boxes),
        groups=groups.contiguous(),
        valid=valid.contiguous(),
        order=valid_scores.argsort(dim=1, descending=True, stable=True),
        kept=kept,
        kept_boxes=kept.new_empty(images, width, 4, dtype=torch.float32),
        kept_groups=torch.empty_like(kept, dtype=torch.int32),
        images=images,
        count=count,
        limit=width,
        threshold=threshold,
    )
    return kept


def _in_one_image(
    boxes: Tensor, scores: Tensor, groups: Tensor, valid: Tensor, threshold: float, width: int
) -> Tensor:
    """Indices [width], padded with -1."""
    candidates = valid.nonzero()[:, 0]
    if torch.compiler.is_exporting():  # `batched_nms` branches on the count; this keeps the groups apart
        spacing = 2 * torch.where(valid[:, None], boxes, 0).abs().max() + 1
        kept = nms((boxes + spacing * groups[:, None])[candidates], scores[candidates], threshold)
    else:
        kept = batched_nms(boxes[candidates], scores[candidates], groups[candidates], threshold)
    padded = torch.cat([candidates[kept], groups.new_full((width,), -1)])
    # Indexed rather than sliced, so that an export knows the length.
    return padded[torch.arange(width, device=boxes.device)]
