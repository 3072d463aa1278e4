"""Rectangles of noise over the source images."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...layers import keyed_uniform
from ...structures import Batch, inside

Erasure = Sequence[float]  # probability; least and most area, as shares of the image; least and most aspect


def erased(batch: Batch, erasures: Sequence[Erasure]) -> Tensor:
    """The student's view [B, 3, H, W]. A rectangle that would not fit is cut to the image."""
    images = batch.student_view
    if not erasures:
        return images
    hidden = torch.zeros_like(images[:, :1], dtype=torch.bool)
    for number, (probability, least, most, flattest, tallest) in enumerate(erasures):
        draws = keyed_uniform(batch.keys, f"erasure {number}", 5)
        area = batch.sizes.prod(1) * (least + draws[:, 0] * (most - least)) * (draws[:, 1] < probability)
        aspect = flattest * (draws[:, 2] * math.log(tallest / flattest)).exp()
        extent = torch.stack([area * aspect, area / aspect], 1).sqrt().round().minimum(batch.sizes)
        start = (draws[:, 3:] * (batch.sizes - extent + 1)).floor()
        hidden |= inside(start + extent, images.shape[2], images.shape[3], start)
    noise = (256 * keyed_uniform(batch.keys, "erasure noise", *images.shape[2:], 3)).byte()
    return torch.where(hidden, noise.permute(0, 3, 1, 2), images)
