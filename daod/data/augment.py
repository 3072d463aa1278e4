"""Photometric augmentation of whole batches on the training device, with draws per image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from ..layers import keyed_uniform
from ..layers.compiled import compiled
from ..structures import Batch, inside


def _channels(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return images[:, :1], images[:, 1:2], images[:, 2:3]


def grey(images: Tensor) -> Tensor:
    red, green, blue = _channels(images)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def blend(images: Tensor, valid: Tensor, factors: Tensor, kinds: Tensor) -> Tensor:
    """Scale each image's brightness (kind 0), contrast (1) or saturation (2). Values are in [0, 1]."""
    factors = factors.view(-1, 1, 1, 1)
    kinds = kinds.view(-1, 1, 1, 1)
    luma = grey(images)
    mean = (luma * valid).sum((2, 3), keepdim=True) / valid.sum((2, 3), keepdim=True)
    neutral = torch.addcmul(mean * (kinds == 1), luma, kinds == 2)
    return torch.lerp(neutral, images, factors).clamp_(0, 1)


def shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Rotate each image's HSV hue by `turns` [B] of the colour circle."""
    red, green, blue = _channels(images)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    not_red = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, not_red) / chroma.clamp(min=1e-8)
    phases = 5 - 2 * torch.arange(3, device=images.device).view(3, 1, 1)
    sector = (sixths + 6 * turns.view(-1, 1, 1, 1) + phases) % 6
    return value - chroma * torch.minimum(sector, 4 - sector).clamp_(0, 1)


def blur(images: Tensor, valid: Tensor, sigmas: Tensor, radius: int) -> Tensor:
    """Gaussian blur with each image's own σ [B]. Borders and padding do not bleed in."""
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernels = (-0.5 * (offsets / sigmas[:, None]).square()).softmax(1).repeat_interleave(4, 0)
    planes = torch.cat([images * valid, valid.float()], 1).flatten(0, 1)[None]
    if planes.is_cpu:  # where it makes these convolutions ten times faster
        planes = planes.contiguous(memory_format=torch.channels_last)
    planes = F.conv2d(planes, kernels[:, None, None, :], padding=(0, radius), groups=len(kernels))
    planes = F.conv2d(planes, kernels[:, None, :, None], padding=(radius, 0), groups=len(kernels))
    colours, coverage = planes[0].contiguous().unflatten(0, (-1, 4)).split([3, 1], dim=1)
    return colours / coverage.clamp(min=1e-6)


@compiled
def to_bytes(images: Tensor, valid: Tensor) -> Tensor:
    return ((images * 255).round_().byte() * valid).contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class Photometric:
    """Colour jitter, then greyscale, then blur. See INPUT.SOURCE_AUG for the settings."""

    jitter_prob: float
    jitter: Sequence[float]
    grey_prob: float
    blur_prob: float
    blur_sigma: Sequence[float]

    @staticmethod
    def from_config(aug: CfgNode) -> "Photometric":
        return Photometric(aug.JITTER_PROB, aug.JITTER, aug.GREY_PROB, aug.BLUR_PROB, aug.BLUR_SIGMA)

    def __call__(self, batch: Batch) -> Batch:
        """The batch with its strong view."""
        if not (self.jitter_prob or self.grey_prob or self.blur_prob):
            return batch
        valid = inside(batch.sizes, *batch.images.shape[2:])
        jitter_coin, grey_coin, blur_coin, sigma = keyed_uniform(batch.keys, "photometric", 4).unbind(1)
        draws = (2 * keyed_uniform(batch.keys, "jitter", 4) - 1) * (jitter_coin < self.jitter_prob)[:, None]
        amounts = torch.stack([draws[:, kind] * strength for kind, strength in enumerate(self.jitter)], 1)
        order = keyed_uniform(batch.keys, "jitter order", 3).argsort(1)
        images = self._recoloured(batch.images, valid, amounts, order, grey_coin < self.grey_prob)
        if self.blur_prob:
            low, high = self.blur_sigma
            sigmas = torch.where(blur_coin < self.blur_prob, low + sigma * (high - low), 1e-3)
            images = blur(images, valid, sigmas, radius=math.ceil(3 * high))
        return replace(batch, strong=to_bytes(images, valid))

    @compiled
    def _recoloured(
        self, images: Tensor, valid: Tensor, amounts: Tensor, order: Tensor, greyed: Tensor
    ) -> Tensor:
        """Brightness, contrast and saturation in each image's `order`, then hue, then greyscale."""
        images = images.contiguous() / 255
        if self.jitter_prob:
            for turn in range(3):
                kinds = order[:, turn, None]
                images = blend(images, valid, 1 + amounts.gather(1, kinds), kinds)
            if self.jitter[3]:
                images = shift_hue(images, amounts[:, 3])
        return torch.where(greyed.view(-1, 1, 1, 1), grey(images), images) if self.grey_prob else images
