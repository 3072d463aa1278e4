"""Intra-CCR: the masked views against the teacher's pseudo labels (Eq. 12 to 14)."""

from torch import Tensor

from ...modeling.rcnn import PaddedROIHeads
from ...modeling.rcnn.roi_heads import BoxOutputs
from ...modeling.rcnn.rpn import AnchorLosses
from ...modeling.rcnn.sampling import Samples
from ...structures import masked_mean
from .huber import MovingHuber


def view_shares(objects: Tensor) -> Tensor:
    """λ and μ from N and M, all [views, B]. Both are zero for an image without pseudo labels."""
    return objects / objects.sum(0).clamp(min=1)


def intra_losses(
    anchors: AnchorLosses,
    outputs: BoxOutputs,
    rois: Samples,
    roi_heads: PaddedROIHeads,
    huber: MovingHuber,
    views: int,
) -> dict[str, Tensor]:
    """The inputs have views·B rows, view after view."""
    confidence = outputs.logits.detach().softmax(-1).amax(-1)
    box = huber(roi_heads.box_errors(outputs, rois), rois.positive).sum(-1)
    per_view = {
        "loss_intra_cls": masked_mean(confidence * roi_heads.class_losses(outputs, rois), rois.valid),
        "loss_intra_box_reg": masked_mean(box, rois.valid),
        # As in the authors' code and in MIC, this weight is not detached.
        "loss_intra_rpn_cls": (anchors.logits.sigmoid() * anchors.objectness).sum(1),
        "loss_intra_rpn_loc": anchors.box.sum(1),
    }
    shares = view_shares(rois.num_positive_candidates.view(views, -1))
    return {name: (shares * loss.view_as(shares)).sum(0).mean() for name, loss in per_view.items()}
