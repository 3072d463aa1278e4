"""Inter-CCR: the student's detections in one masked view against those in the other (Eq. 8 to 11)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from detectron2.engine import HookBase
from torch import Tensor, nn

from ...layers import boxes as box_ops
from ...modeling.rcnn import PaddedROIHeads
from ...modeling.rcnn.rpn import Proposals
from ...structures import Labels, Rows, masked_mean
from .huber import MovingHuber


@dataclass(frozen=True)
class Detections(Rows):
    """Detections whose logits and boxes carry gradient."""

    logits: Tensor  # [B, D, K + 1]
    boxes: Tensor  # [B, D, 4]
    valid: Tensor  # [B, D]


class PairCount(nn.Module):
    """This rank's pairs and images since the last log."""

    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(2), persistent=False)

    def add(self, paired: Tensor) -> None:
        self.counts[0] += paired.sum()
        self.counts[1] += len(paired)


class PairLog(HookBase):
    """Logs the pairs per target image, without which Inter-CCR teaches nothing."""

    def after_step(self) -> None:
        trainer = self.trainer
        counts = trainer.student.inter_pairs.counts
        if trainer.logs_step and trainer.stage.pseudo_labels:
            trainer.storage.put_scalar("inter_pairs", counts[0] / counts[1], smoothing_hint=False)
            counts.zero_()


def differentiable_detections(
    roi_heads: PaddedROIHeads,
    features: dict[str, Tensor],
    proposals: Proposals,
    limit: int,
    with_background: bool,
) -> Detections:
    """Find detections by the test rule, at most one per proposal, then redo only those with gradient.

    The test rule also keeps boxes whose best class is the background. They count only `with_background`.
    """
    with torch.no_grad():
        outputs = roi_heads.predict(features, proposals.boxes)
        probabilities = outputs.logits.softmax(-1)
        scores, classes = probabilities[..., :-1].max(-1)
        usable = proposals.valid if with_background else proposals.valid & (scores > probabilities[..., -1])
        boxes = box_ops.decode(outputs.deltas_of(classes), proposals.boxes, roi_heads.box_weights)
        kept, valid = roi_heads.suppress(Labels(boxes, classes, usable, scores), limit)
    rois = box_ops.take(proposals.boxes, kept)
    outputs = roi_heads.predict(features, rois)
    boxes = box_ops.decode(outputs.deltas_of(classes.gather(1, kept)), rois, roi_heads.box_weights)
    return Detections(outputs.logits, boxes, valid)


def pair_up(first: Detections, second: Detections, min_iou: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each box of the larger set takes its best partner in the other.

    Returns:
        Indices into `first` and into `second`, and which pairs overlap by `min_iou`; all [B, D].
    """
    iou = box_ops.pairwise_iou(first.boxes, second.boxes)
    iou = torch.where(first.valid[:, :, None] & second.valid[:, None, :], iou, -1)
    first_leads = (first.valid.sum(1) >= second.valid.sum(1))[:, None]
    best_iou, partner = torch.where(first_leads[..., None], iou, iou.transpose(1, 2)).max(2)
    own = torch.arange(iou.shape[1], device=iou.device)
    return torch.where(first_leads, own, partner), torch.where(first_leads, partner, own), best_iou >= min_iou


def inter_losses(
    first: Detections,
    second: Detections,
    min_iou: float,
    box_weights: Sequence[float],
    huber: MovingHuber,
    min_pairs: int = 1,
    pairs: PairCount | None = None,
) -> dict[str, Tensor]:
    """An image's sums are divided by its pairs, but at least by `min_pairs`. `pairs` counts them."""
    first_index, second_index, paired = pair_up(first, second, min_iou)
    if pairs is not None:
        pairs.add(paired)
    first = first.map(lambda tensor: box_ops.take(tensor, first_index))
    second = second.map(lambda tensor: box_ops.take(tensor, second_index))

    def taught_by(learner: Detections, partner: Detections) -> Tensor:
        confidence, classes = partner.logits.detach().softmax(-1)[..., :-1].max(-1, keepdim=True)
        return -(confidence * learner.logits.log_softmax(-1).gather(2, classes))[..., 0]

    # The paper gives no unit for box differences; its σ of 0.6 suits only the box head's deltas.
    boxes = [box_ops.or_unit_box(view.boxes, paired) for view in (first, second)]
    middle = (boxes[0] + boxes[1]).detach() / 2
    errors = box_ops.encode(boxes[0], middle, box_weights) - box_ops.encode(boxes[1], middle, box_weights)
    terms = {
        "loss_inter_cls": (taught_by(first, second) + taught_by(second, first)) / 2,
        "loss_inter_reg": huber(errors, paired).mean(-1),
    }
    return {name: masked_mean(term, paired, min_pairs).mean() for name, term in terms.items()}
