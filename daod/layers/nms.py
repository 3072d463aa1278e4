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
        boxes: [B, N, 4]. `scores`, `groups` (int64) and `valid` are [B, N].
    Returns:
        Indices [B, min(limit, N)] of the survivors, best first, and which of those slots are used.
    """
    width = torch.sym_min(limit, boxes.shape[1])
    if native.takes_cuda_kernel(boxes):
        indices = groups.new_full((len(boxes), width), -1)
        order = torch.where(valid, scores.nan_to_num(), -torch.inf).argsort(
            dim=1, descending=True, stable=True
        )
        inputs = native.packed_boxes(boxes), groups.contiguous(), valid.contiguous(), order
        scratch = inputs[0].new_empty(*indices.shape, 4), torch.empty_like(indices, dtype=torch.int32)
        native.call_cuda(
            "nms", boxes.device, *inputs, indices, *scratch, *valid.shape, width, float(threshold)
        )
    else:
        images = ((boxes[row], scores[row], groups[row], valid[row]) for row in range(len(boxes)))
        indices = torch.stack([_in_one_image(*image, threshold, width) for image in images])
    return indices.clamp(min=0), indices >= 0


def _in_one_image(
    boxes: Tensor, scores: Tensor, groups: Tensor, valid: Tensor, threshold: float, width: int
) -> Tensor:
    candidates = valid.nonzero()[:, 0]
    if torch.compiler.is_exporting():  # `batched_nms` branches on the count; this keeps the groups apart
        spacing = 2 * torch.where(valid[:, None], boxes, 0).abs().max() + 1
        kept = nms((boxes + spacing * groups[:, None])[candidates], scores[candidates], threshold)
    else:
        kept = batched_nms(boxes[candidates], scores[candidates], groups[candidates], threshold)
    padded = torch.cat([candidates[kept], groups.new_full((width,), -1)])
    return padded[torch.arange(width, device=boxes.device)]
