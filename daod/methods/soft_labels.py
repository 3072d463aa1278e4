"""From a teacher's scores to the probabilities that its labels are taught with."""

from torch import Tensor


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
