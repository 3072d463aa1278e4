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
    """Find the label that each anchor or proposal overlaps most.

    Args:
        candidates: [B, A, 4], or [A, 4] if all images share them.
        labels: [B, N, 4] in fp32.
        valid: [B, N], the slots that hold a label.
        mark_labels_best: whether to compute the third result. Otherwise it is all false.

    Returns:
        Each candidate's best IoU, the first label that gives it, and whether the candidate is among the
        best for some label (Detectron2's low-quality matches); all [B, A].
    """
    count = candidates.shape[-2]
    best_iou = labels.new_zeros(len(labels), count)
    best_label = torch.zeros_like(best_iou, dtype=torch.int64)
    is_labels_best = torch.zeros_like(best_iou, dtype=torch.bool)
    if native.takes_cuda_kernel(labels):
        native.call_cuda(
            "best_overlaps",
            labels.device,
            candidates=native.packed_boxes(candidates),
            labels=native.packed_boxes(labels),
            valid=valid.contiguous(),
            best_iou=best_iou,
            best_label=best_label,
            labels_iou=labels.new_zeros(valid.shape),
            is_labels_best=is_labels_best if mark_labels_best else None,
            images=len(labels),
            count=count,
            slots=valid.shape[1],
            candidate_stride=count if candidates.dim() == 3 else 0,
        )
        return best_iou, best_label, is_labels_best

    labels = torch.where(valid[..., None], labels, 0)
    for start in range(0, labels.shape[1], _LABELS_AT_ONCE):
        iou = pairwise_iou(labels[:, start : start + _LABELS_AT_ONCE], candidates)
        part_iou, part_label = iou.max(1)
        best_label = torch.where(part_iou > best_iou, part_label + start, best_label)
        best_iou = torch.maximum(best_iou, part_iou)
        if mark_labels_best:
            # The floor keeps a label that overlaps nothing from claiming every anchor.
            labels_iou = iou.amax(2, keepdim=True).clamp(min=1e-12)
            is_labels_best |= iou.sub_(labels_iou).amax(1) >= 0
    return best_iou, best_label, is_labels_best
