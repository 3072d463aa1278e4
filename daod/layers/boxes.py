"""Box arithmetic on any leading dimensions, without host synchronisation. Boxes are x0, y0, x1, y1."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_MAX_LOG_SCALE = math.log(1000 / 16)  # Detectron2's bound on a decoded box's growth


def area(boxes: Tensor) -> Tensor:
    """The areas [...] of boxes [..., 4]."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def nonempty(boxes: Tensor, min_size: float = 0.0) -> Tensor:
    """Which of the boxes [..., 4] have both sides longer than `min_size`, as [...]."""
    return (boxes[..., 2:] - boxes[..., :2] > min_size).all(-1)


def far_corners(sizes: Tensor) -> Tensor:
    """(width, height, width, height) as [B, 1, 4], for images of (height, width) `sizes` [B, 2]."""
    return sizes.flip(1).repeat(1, 2)[:, None]


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Clip boxes [B, N, 4] to images of (height, width) `sizes` [B, 2]."""
    return boxes.clamp(min=0).minimum(far_corners(sizes))


def or_unit_box(boxes: Tensor, valid: Tensor) -> Tensor:
    """Put (0, 0, 1, 1) where boxes [..., 4] are not `valid` [...]: a zero weight would not stop NaNs."""
    unit_box = torch.arange(4, device=boxes.device) // 2  # made on the device: a copy to it would wait
    return torch.where(valid[..., None], boxes, unit_box)


@torch.no_grad()
def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """[..., N, M] from boxes [..., N, 4] and [..., M, 4]; 0 for empty boxes."""
    ax0, ay0, ax1, ay1 = first.movedim(-1, 0).contiguous()[..., :, None]
    bx0, by0, bx1, by1 = second.movedim(-1, 0).contiguous()[..., None, :]
    overlap = torch.minimum(ax1, bx1).sub_(torch.maximum(ax0, bx0)).clamp_(min=0)
    overlap *= torch.minimum(ay1, by1).sub_(torch.maximum(ay0, by0)).clamp_(min=0)
    union = (area(first)[..., :, None] + area(second)[..., None, :]).sub_(overlap)
    return overlap.div_(union.clamp_(min=1e-12))


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """The GIoU [...] of corresponding boxes [..., 4], whose leading dimensions broadcast."""
    low, high = first.chunk(2, -1)
    other_low, other_high = second.chunk(2, -1)
    common = (high.minimum(other_high) - low.maximum(other_low)).clamp(min=0)
    hull = high.maximum(other_high) - low.minimum(other_low)
    overlap = common[..., 0] * common[..., 1]
    union = area(first) + area(second) - overlap
    return overlap / union + union / (hull[..., 0] * hull[..., 1]) - 1


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    size = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + 0.5 * size, size


def encode(boxes: Tensor, references: Tensor, weights: Sequence[float]) -> Tensor:
    """The R-CNN deltas that turn `references` into `boxes`.

    Args:
        boxes: [..., 4].
        references: [..., 4], anchors or proposals.
        weights: the factors of dx, dy, dw and dh.

    Returns:
        [..., 4] as (dx, dy, dw, dh).
    """
    centre, size = _centre_and_size(boxes)
    reference_centre, reference_size = _centre_and_size(references)
    deltas = torch.cat([(centre - reference_centre) / reference_size, (size / reference_size).log()], -1)
    return torch.stack([delta * weight for delta, weight in zip(deltas.unbind(-1), weights, strict=True)], -1)


def decode(deltas: Tensor, references: Tensor, weights: Sequence[float]) -> Tensor:
    """The inverse of `encode`: boxes [..., 4] in fp32, from `deltas` and `references` [..., 4]."""
    deltas = torch.stack([deltas[..., index].float() / weight for index, weight in enumerate(weights)], -1)
    reference_centre, reference_size = _centre_and_size(references)
    centre = deltas[..., :2] * reference_size + reference_centre
    size = deltas[..., 2:].clamp(max=_MAX_LOG_SCALE).exp() * reference_size
    return torch.cat([centre - 0.5 * size, centre + 0.5 * size], -1)


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Each image's slots `indices` [B, K] of `values` [B, N, ...], as [B, K, ...]."""
    trailing = values.shape[2:]
    for _ in trailing:
        indices = indices.unsqueeze(-1)
    return values.gather(1, indices.expand(-1, -1, *trailing))
