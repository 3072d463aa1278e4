"""Which cells learn which label, and the dense detector's losses.

As in task-aligned assignment (Feng et al., 2021), a label takes the cells that already predict it best, and a
cell's score is taught to be its box's overlap.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ...layers import boxes as box_ops
from ...structures import Labels
from .head import DenseOutputs

CELLS_PER_LABEL = 8
_CANDIDATES = 5  # along each side of the square of cells around a label's centre
_LEAST_TARGET = 0.1  # so that a label is learnt before any box fits it


@dataclass(frozen=True)
class Assignment:
    """Each label's cells. All are [B, N, CELLS_PER_LABEL]."""

    cells: Tensor
    overlaps: Tensor  # of the cell's box with the label
    positive: Tensor  # false in unused slots, and where another label has a better claim to the cell


def _around(centres: Tensor, cells: int, stride: int) -> Tensor:
    """[B, N, count]: along one axis, the cells nearest to `centres` [B, N], which are in pixels."""
    count = min(_CANDIDATES, cells)
    first = (centres / stride - count / 2).round().long().clamp(0, cells - count)
    return first[..., None] + torch.arange(count, device=centres.device)


def _at(values: Tensor, indices: Tensor) -> Tensor:
    """`values` [B, A, ...] at `indices` [B, N, n], as [B, N, n, ...]."""
    return box_ops.take(values, indices.flatten(1)).unflatten(1, indices.shape[1:])


@torch.no_grad()
def assign(outputs: DenseOutputs, labels: Labels) -> Assignment:
    """The candidates need not lie inside the label, so an object smaller than a cell is learnt too."""
    centres = (labels.boxes[..., :2] + labels.boxes[..., 2:]) / 2
    columns = _around(centres[..., 0], outputs.columns, outputs.stride)
    rows = _around(centres[..., 1], outputs.rows, outputs.stride)
    candidates = (rows[..., None] * outputs.columns + columns[..., None, :]).flatten(2)
    overlaps = box_ops.pairwise_iou(labels.boxes[:, :, None], _at(outputs.boxes, candidates))[:, :, 0]
    slots = candidates * outputs.logits.shape[2] + labels.classes[..., None]
    scores = _at(outputs.logits.flatten(1), slots).sigmoid()
    best = (scores.sqrt() * (overlaps + 0.01) ** 3).topk(min(CELLS_PER_LABEL, scores.shape[2])).indices
    cells = candidates.gather(2, best)
    overlaps = overlaps.gather(2, best)

    usable = (labels.valid & box_ops.nonempty(labels.boxes))[..., None]
    claims = torch.where(usable, overlaps * labels.weights[..., None], -1)
    highest = torch.zeros_like(outputs.logits[..., 0])
    highest.scatter_reduce_(1, cells.flatten(1), claims.flatten(1), "amax")
    return Assignment(cells, overlaps, claims >= _at(highest, cells))


def dense_losses(outputs: DenseOutputs, labels: Labels) -> tuple[Tensor, Tensor]:
    """Each image's summed cross-entropy and GIoU loss, both [B].

    A label's score is the probability that it is real, and scales its cells' targets. So a doubtful object is
    taught as doubtful: neither as background nor as certain.
    """
    assignment = assign(outputs, labels)
    positive = assignment.positive
    label_weights = labels.weights[..., None] * positive
    logits = outputs.logits.flatten(1)
    classes = outputs.logits.shape[2]
    slots = (assignment.cells * classes + labels.classes[..., None]).flatten(1)

    wanted_scores = (assignment.overlaps.clamp(min=_LEAST_TARGET) * label_weights).flatten(1)
    targets = torch.zeros_like(logits).scatter_reduce_(1, slots, wanted_scores, "amax")
    is_background = ~labels.ignores(outputs.boxes.detach()).repeat_interleave(classes, 1)
    weights = ((targets > 0) | is_background).float()
    entropy = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")

    wanted = box_ops.or_unit_box(labels.boxes, positive.any(2))[:, :, None]
    misfit = 1 - box_ops.generalised_iou(_at(outputs.boxes, assignment.cells), wanted)
    return entropy.sum(1), (misfit * label_weights).sum((1, 2))
