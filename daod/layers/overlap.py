"""The overlaps that decide which anchors and proposals stand for which labels."""

import torch
from torch import Tensor

from . import native
from .boxes import pairwise_iou

_LABELS_AT_ONCE = 8  # bounds the IoU matrix: an image has hundreds of thousands of anchors


@torch.no_grad()
def best_overlaps(
    candidates: Tensor, labels: Tensor, valid: Tensor, mark_labels_best: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Compare `candidates`, [A, 4] or [B, A, 4], with the `labels` [B, N, 4] that are `valid` [B, N].

    Returns:
        Each candidate's best IoU, the first label that gives it, and (if asked) whether no candidate
        overlaps some label more than this one does; all [B, A].
    """
    count = candidates.shape[-2]
    best_iou = labels.new_zeros(len(labels), count)
    best_label = torch.zeros_like(best_iou, dtype=torch.int64)
    is_labels_best = torch.zeros_like(best_iou, dtype=torch.bool)
    if native.takes_cuda_kernel(labels):
        inputs = native.packed_boxes(candidates), native.packed_boxes(labels), valid.contiguous()
        outputs = (
            best_iou,
            best_label,
            labels.new_zeros(valid.shape),
            is_labels_best if mark_labels_best else None,
        )
        sizes = len(labels), count, valid.shape[1], count if candidates.dim() == 3 else 0
        native.call_cuda("best_overlaps", labels.device, *inputs, *outputs, *sizes)
        return best_iou, best_label, is_labels_best

    labels = torch.where(valid[..., None], labels, 0)
    for start in range(0, labels.shape[1], _LABELS_AT_ONCE):
        iou = pairwise_iou(labels[:, start : start + _LABELS_AT_ONCE], candidates)
        part_iou, part_label = iou.max(1)
        best_label = torch.where(part_iou > best_iou, part_label + start, best_label)
        best_iou = torch.maximum(best_iou, part_iou)
        if mark_labels_best:
            # The floor keeps a label that overlaps nothing from claiming every anchor.
            is_labels_best |= iou.sub_(iou.amax(2, keepdim=True).clamp(min=1e-12)).amax(1) >= 0
    return best_iou, best_label, is_labels_best
