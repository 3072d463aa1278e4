"""From a teacher's detections [n, 7] to the labels that a student is taught."""

from torch import Tensor
from torchvision.ops import box_iou

_SAME_BOX = 0.75  # the overlap. A larger change is a correction


def softened(detections: Tensor, least: float, sure: float) -> Tensor:
    """The `detections` [n, 7] that score at least `least`, with scores that rise from 0 there to 1 at `sure`.

    If `sure` is no higher than `least`, the labels are hard: every score is 1.
    """
    labels = detections[detections[:, 2] >= least]
    if sure > least:
        labels[:, 2] = ((labels[:, 2] - least) / (sure - least)).clamp(max=1)
    else:
        labels[:, 2] = 1
    return labels


def with_earlier_boxes(labels: Tensor, earlier: Tensor) -> Tensor:
    """`labels` [n, 7], in which a box that is nearly one of the `earlier` labels [m, 7] is that box.

    A detector's boxes are a little too small, and would shrink further each time that it learnt from them.
    """
    labels = labels.clone()
    for image in labels[:, 0].unique():
        rows = (labels[:, 0] == image).nonzero()[:, 0]
        known = earlier[earlier[:, 0] == image]
        if len(known):
            same_class = labels[rows, 1:2] == known[:, 1]
            overlaps, nearest = (box_iou(labels[rows, 3:], known[:, 3:]) * same_class).max(1)
            is_same = overlaps > _SAME_BOX
            labels[rows[is_same], 3:] = known[nearest[is_same], 3:]
    return labels
