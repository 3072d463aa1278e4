"""Soft distillation: the student's outputs against the teacher's, on the anchors and ROIs it sampled."""

from torch import Tensor
from torch.nn import functional as F

from ...layers import boxes as box_ops
from ...modeling.rcnn.roi_heads import BoxOutputs
from ...modeling.rcnn.rpn import AnchorOutputs
from ...modeling.rcnn.sampling import Samples
from ...structures import masked_mean


def anchor_distillation(
    student: AnchorOutputs, teacher: AnchorOutputs, samples: Samples, min_positives: int = 1
) -> dict[str, Tensor]:
    """An image's box loss is divided by its positive anchors, but at least by `min_positives`."""
    logits, taught_logits = (side.logits.gather(1, samples.indices).float() for side in (student, teacher))
    deltas, taught_deltas = (
        box_ops.take(side.deltas, samples.indices).float() for side in (student, teacher)
    )
    objectness = F.binary_cross_entropy_with_logits(logits, taught_logits.sigmoid(), reduction="none")
    distances = (deltas - taught_deltas).abs().mean(-1)
    return {
        "loss_distill_rpn_cls": masked_mean(objectness, samples.valid).mean(),
        "loss_distill_rpn_loc": masked_mean(distances, samples.positive, min_positives).mean(),
    }


def roi_distillation(student: BoxOutputs, teacher: BoxOutputs, valid: Tensor) -> dict[str, Tensor]:
    entropy = -(teacher.logits.softmax(-1) * student.logits.log_softmax(-1)).sum(-1)
    best = teacher.logits.argmax(-1)
    background = teacher.logits.shape[-1] - 1
    classes = best.clamp(max=background - 1)
    distance = (student.deltas_of(classes) - teacher.deltas_of(classes)).abs().sum(-1)
    return {
        "loss_distill_cls": masked_mean(entropy, valid).mean(),
        "loss_distill_box_reg": masked_mean(distance * (best != background), valid).mean(),
    }
