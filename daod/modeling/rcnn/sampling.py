"""Matching anchors or proposals to labels, and drawing a fixed number of them per image."""

from dataclasses import dataclass

import torch
from detectron2.modeling.matcher import Matcher
from torch import Tensor

from ...layers import boxes as box_ops
from ...layers import keyed_uniform
from ...layers.overlap import best_overlaps
from ...structures import Labels, Rows

IGNORED = -1
NEGATIVE = 0
POSITIVE = 1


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
    weights: Tensor | float = 1.0  # [B, S]: a positive's label's score, and 1 for the others


def match(candidates: Tensor, labels: Labels, matcher: Matcher) -> tuple[Tensor, Tensor]:
    """Detectron2's matcher for a batch: each candidate's label index and its verdict, both [B, A]."""
    best_iou, best_label, is_a_labels_best = best_overlaps(
        candidates, labels.boxes, labels.valid, matcher.allow_low_quality_matches
    )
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
    if labels.ignored is not None:
        verdicts = verdicts.masked_fill((verdicts == NEGATIVE) & labels.ignores(candidates), IGNORED)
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
    weights = 1.0 if labels.scores is None else torch.where(positive, labels.scores.gather(1, label_index), 1)
    return Samples(indices, valid, positive, boxes, label_boxes, label_classes, num_positive, weights)
