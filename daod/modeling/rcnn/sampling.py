"""Matching anchors or proposals to labels, and drawing a fixed number of them per image."""

from dataclasses import dataclass

import torch
from detectron2.modeling.matcher import Matcher
from torch import Tensor

from ...layers import boxes as box_ops
from ...layers import keyed_uniform
from ...structures import Labels, Rows

_LABELS_AT_ONCE = 8  # bounds the IoU matrix: an image has hundreds of thousands of anchors
IGNORED, NEGATIVE, POSITIVE = -1, 0, 1


@dataclass(frozen=True)
class Samples(Rows):
    """S anchors or proposals per image, positives first."""

    indices: Tensor  # [B, S] among the candidates
    valid: Tensor  # [B, S]; false where an image has too few candidates
    positive: Tensor  # [B, S]
    boxes: Tensor  # [B, S, 4]
    label_boxes: Tensor  # [B, S, 4]; a box is its own label unless it is positive
    label_classes: Tensor  # [B, S]; meaningful where positive
    num_positive_candidates: Tensor  # [B], before sampling


def match(candidates: Tensor, labels: Labels, matcher: Matcher) -> tuple[Tensor, Tensor]:
    """Detectron2's matcher for a batch: each candidate's label index and its verdict, both [B, A]."""
    label_boxes = torch.where(labels.valid[..., None], labels.boxes, 0)
    best_iou = label_boxes.new_zeros(len(labels), candidates.shape[-2])
    best_label = torch.zeros_like(best_iou, dtype=torch.int64)
    is_a_labels_best = torch.zeros_like(best_iou, dtype=torch.bool)
    for start in range(0, label_boxes.shape[1], _LABELS_AT_ONCE):
        iou = box_ops.pairwise_iou(label_boxes[:, start : start + _LABELS_AT_ONCE], candidates)
        part_iou, part_label = iou.max(1)
        best_label = torch.where(part_iou > best_iou, part_label + start, best_label)
        best_iou = torch.maximum(best_iou, part_iou)
        if matcher.allow_low_quality_matches:
            # The floor keeps a label that overlaps nothing from claiming every anchor.
            is_a_labels_best |= iou.sub_(iou.amax(2, keepdim=True).clamp(min=1e-12)).amax(1) >= 0
    verdicts = torch.full_like(best_label, matcher.labels[0], dtype=torch.int8)
    for threshold, verdict in zip(matcher.thresholds[1:-1], matcher.labels[1:], strict=True):
        verdicts.masked_fill_(best_iou >= threshold, verdict)
    return best_label, verdicts.masked_fill_(is_a_labels_best, POSITIVE)


@torch.no_grad()
def sample(
    candidates: Tensor,
    usable: Tensor | None,
    labels: Labels,
    matcher: Matcher,
    count: int,
    positive_fraction: float,
    keys: Tensor,
) -> Samples:
    """Draw `count` of the candidates, [A, 4] or [B, A, 4], that are `usable` [B, A]."""
    label_index, verdicts = match(candidates, labels, matcher)
    if usable is not None:
        verdicts = verdicts.masked_fill(~usable, IGNORED)
    priority = keyed_uniform(keys, "sampling", verdicts.shape[1])
    is_positive = verdicts == POSITIVE
    slots = min(count, verdicts.shape[1])
    positives = torch.where(is_positive, priority, -1).topk(slots).indices
    negatives = torch.where(verdicts == NEGATIVE, priority, -1).topk(slots)

    num_positive = is_positive.sum(1)
    slot = torch.arange(slots, device=verdicts.device)
    negative_rank = slot - num_positive.clamp(max=int(count * positive_fraction))[:, None]
    positive = negative_rank < 0
    negative_rank = negative_rank.clamp(min=0)
    indices = torch.where(positive, positives, negatives.indices.gather(1, negative_rank))
    valid = positive | (negatives.values.gather(1, negative_rank) >= 0)

    boxes = box_ops.or_unit_box(box_ops.take(candidates.expand(len(labels), -1, 4), indices), valid)
    label_index = label_index.gather(1, indices)
    label_boxes = torch.where(positive[..., None], box_ops.take(labels.boxes, label_index), boxes)
    label_classes = labels.classes.gather(1, label_index)
    return Samples(indices, valid, positive, boxes, label_boxes, label_classes, num_positive)
