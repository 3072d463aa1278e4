"""Pseudo labels at the edge of a view."""

import torch
from torch import Tensor

from ..structures import Labels

_MARGIN = 0.02  # as a share of the view's side


def ignoring_cut(labels: Labels, sizes: Tensor) -> Labels:
    """With the labels that reach the edge of their view, of `sizes` [B, 2], turned into regions to ignore.

    The teacher cannot tell what a part of a thing is: a strip of a dashboard passes for a car.
    """
    extent = sizes.flip(1)[:, None]
    gaps = torch.minimum(labels.boxes[..., :2], extent - labels.boxes[..., 2:])
    return labels.ignoring((gaps < _MARGIN * extent).any(-1))
