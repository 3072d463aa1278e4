"""Hungarian matching and the detection loss, for all decoder layers and images at once."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, sigmoid_focal_loss

from ...layers import boxes as box_ops
from ...layers.assignment import assign
from ...layers.compiled import compiled
from ...structures import Labels

_ALPHA = 0.25
_GAMMA = 2
_PROPOSALS_PER_LABEL = 4  # the first stage's duplicates are dropped, so it can learn from several cells
_LEAST_TARGET = 0.1  # so that a label is learnt before any box fits it


@dataclass(frozen=True)
class Predictions:
    """Every decoder layer's output for Q queries and K classes."""

    logits: Tensor  # [layers, B, Q, K]
    boxes: Tensor  # [layers, B, Q, 4]: cx, cy, w, h as shares of the unpadded image
    proposals: "Predictions | None" = None  # of a first stage, which the loss counts as one more layer


@dataclass(frozen=True)
class SetLosses:
    """Unweighted sums per image, [B], averaged over the layers."""

    focal: Tensor
    l1: Tensor
    giou: Tensor
    queries: Tensor  # [B, N]: the last layer's query for each label, or -1


def corners(boxes: Tensor) -> Tensor:
    return box_convert(boxes, "cxcywh", "xyxy")


def centred(boxes: Tensor) -> Tensor:
    return box_convert(boxes, "xyxy", "cxcywh")


def _ignored_queries(predictions: Predictions, positives: Tensor, labels: Labels, sizes: Tensor) -> Tensor:
    """[layers, B, Q·K] bool, like `positives`: the unmatched queries that lie in a region to ignore."""
    boxes = corners(predictions.boxes.detach()) * box_ops.far_corners(sizes)
    covered = torch.stack([labels.ignores(layer) for layer in boxes])
    unmatched = positives.view_as(predictions.logits).sum(-1) == 0
    return (covered & unmatched).repeat_interleave(predictions.logits.shape[-1], 2)


@dataclass(frozen=True)
class SetCriterion:
    """Matches queries to labels one to one, and gives the focal, L1 and GIoU losses of that matching.

    Args:
        class_weight, l1_weight, giou_weight: in both the matching cost and the loss.
        min_boxes: the loss is divided by the boxes per image, but at least by this. Otherwise a step without
            labels would teach its background many times over.
        overlap_targets: in place of the focal loss, a score is taught to be its box's IoU with the label.
    """

    class_weight: float
    l1_weight: float
    giou_weight: float
    min_boxes: float = 0.0
    overlap_targets: bool = False

    def __call__(self, predictions: Predictions, labels: Labels, sizes: Tensor) -> SetLosses:
        terms, queries = self._by_layer(predictions, labels, sizes, matches=1)
        if predictions.proposals is not None:
            first_stage, _ = self._by_layer(predictions.proposals, labels, sizes, _PROPOSALS_PER_LABEL)
            terms = torch.cat([terms, first_stage], 1)
        focal, l1, giou = terms.mean(1)
        return SetLosses(focal, l1, giou, queries[-1])

    def _by_layer(
        self, predictions: Predictions, labels: Labels, sizes: Tensor, matches: int
    ) -> tuple[Tensor, Tensor]:
        """Match each label to that many queries.

        Returns:
            The class, L1 and GIoU sums per match, [3, layers, B]; and the queries, [layers, B, matches·N].
        """
        valid = labels.valid & box_ops.nonempty(labels.boxes)
        wanted = centred(box_ops.or_unit_box(labels.boxes, valid) / box_ops.far_corners(sizes))
        costs = self.costs(predictions, wanted, labels.classes)
        queries = assign(costs.repeat(1, 1, matches, 1), valid.repeat(1, matches))
        wanted = wanted.repeat(1, matches, 1)
        matched = queries >= 0
        index = queries.clamp(min=0)
        found = predictions.boxes.gather(2, index[..., None].expand(-1, -1, -1, 4))

        logits = predictions.logits.flatten(2)
        slots = index * predictions.logits.shape[-1] + labels.classes.repeat(1, matches)
        positives = torch.zeros_like(logits).scatter_add_(2, slots, matched.float())
        if self.overlap_targets:
            overlaps = box_ops.pairwise_iou(corners(found)[..., None, :], corners(wanted)[..., None, :])
            targets = overlaps[..., 0, 0].clamp(min=_LEAST_TARGET) * matched
            targets = torch.zeros_like(logits).scatter_add_(2, slots, targets)
            class_terms = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        else:
            class_terms = sigmoid_focal_loss(logits, positives, _ALPHA, _GAMMA)
        label_weights = labels.weights.repeat(1, matches) * matched
        if labels.scores is not None:
            class_terms = class_terms * (1 - positives).scatter_add_(2, slots, label_weights)
        if labels.ignored is not None:
            class_terms = class_terms * ~_ignored_queries(predictions, positives, labels, sizes)
        terms = (
            class_terms,
            (found - wanted).abs().sum(-1) * label_weights,
            (1 - box_ops.generalised_iou(corners(found), corners(wanted))) * label_weights,
        )
        return torch.stack([term.sum(-1) for term in terms]) / matches, queries

    @torch.no_grad()
    @compiled
    def costs(self, predictions: Predictions, boxes: Tensor, classes: Tensor) -> Tensor:
        """[layers, B, N, Q] for labels with `boxes` [B, N, 4] and `classes` [B, N]."""
        logits = predictions.logits
        p = logits.sigmoid()
        as_negative = (1 - _ALPHA) * p**_GAMMA * F.softplus(logits)
        by_class = (_ALPHA * (1 - p) ** _GAMMA * F.softplus(-logits) - as_negative).transpose(2, 3)
        found = predictions.boxes[:, :, None]
        wanted = boxes[:, :, None]
        return (
            self.class_weight
            * by_class.gather(2, classes[..., None].expand(logits.shape[0], -1, -1, logits.shape[2]))
            + self.l1_weight * (found - wanted).abs().sum(-1)
            - self.giou_weight * box_ops.generalised_iou(corners(found), corners(wanted))
        )

    def weighted(self, losses: SetLosses, rows: slice, mean_boxes: Tensor | None) -> dict[str, Tensor]:
        """The named losses of some of the images, per label box of the whole step."""
        assert mean_boxes is not None
        mean_boxes = mean_boxes.clamp(min=self.min_boxes)
        return {
            "class": self.class_weight * (losses.focal[rows] / mean_boxes).mean(),
            "l1": self.l1_weight * (losses.l1[rows] / mean_boxes).mean(),
            "giou": self.giou_weight * (losses.giou[rows] / mean_boxes).mean(),
        }
