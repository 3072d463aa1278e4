"""SADA: adversarial alignment per pyramid level, of whole images and of ROIs."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...layers import keyed_uniform, scale_gradient
from ...layers.fused_relu import conv_relu
from ...modeling.rcnn import PaddedROIHeads
from ...modeling.rcnn.sampling import Samples
from ...structures import masked_mean


def _initialise(module: nn.Module, std: float) -> None:
    for name, parameter in module.named_parameters():
        if name.endswith("weight"):
            nn.init.normal_(parameter, std=std)
        else:
            nn.init.zeros_(parameter)


def domain_loss(logits: Tensor, is_source: Tensor) -> Tensor:
    """Binary cross-entropy of `logits` [B, ...] against each image's domain [B], unreduced."""
    domains = is_source.float().view(-1, *[1] * (logits.dim() - 1)).expand_as(logits)
    return F.binary_cross_entropy_with_logits(logits, domains, reduction="none")


def image_loss(level_logits: Sequence[Tensor], is_source: Tensor) -> Tensor:
    """L_img. Every level [B, 1, H, W] is enlarged to the first one's size, so they weigh the same."""
    size = level_logits[0].shape[2:]
    enlarged = [F.interpolate(level, size, mode="bilinear", align_corners=True) for level in level_logits]
    return domain_loss(torch.cat(enlarged, 1), is_source).mean()


class ImageDiscriminator(nn.Module):
    """Two 1×1 convolutions for each named level. It maps [B, C, H, W] to logits [B, 1, H, W].

    Args:
        channels: each level's C.
        hidden: the width between the two convolutions.
    """

    def __init__(self, channels: dict[str, int], hidden: int) -> None:
        super().__init__()
        self.heads = nn.ModuleDict(
            {
                name: nn.Sequential(nn.Conv2d(count, hidden, 1), nn.ReLU(True), nn.Conv2d(hidden, 1, 1))
                for name, count in channels.items()
            }
        )
        _initialise(self, std=0.001)

    def forward(self, features: dict[str, Tensor], gradient: float) -> dict[str, Tensor]:
        logits = {}
        for name, head in self.heads.items():
            first, _, last = cast(Any, head)
            logits[name] = last(conv_relu(first, scale_gradient(features[name], gradient))).float()
        return logits


class InstanceDiscriminator(nn.Module):
    """One three-layer perceptron for each level that ROIs are pooled from.

    Args:
        channels: the width of an ROI's features.
        hidden: the width of the two hidden layers.
    """

    def __init__(self, levels: int, channels: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        widths = [(channels, hidden), (hidden, hidden), (hidden, 1)]
        self.heads = nn.ModuleList(nn.ModuleList(nn.Linear(*pair) for pair in widths) for _ in range(levels))
        _initialise(self, std=0.01)

    def forward(self, features: Tensor, levels: Tensor, kept: Tensor) -> Tensor:
        """Logits [B, R] from features [B, R, F]. `kept` [B, 2, R, hidden] is the dropout mask."""
        scales = (2 * kept).to(features.dtype).unbind(1)
        logits = []
        for head in self.heads:  # every head sees every ROI, which keeps the shapes fixed
            *layers, last = head.children()
            hidden = features
            for layer, scale in zip(layers, scales, strict=True):
                hidden = layer(hidden).relu() * scale
            logits.append(last(hidden))
        return torch.cat(logits, -1).float().gather(2, levels[..., None])[..., 0]


class Alignment(nn.Module):
    """SADA's L_img, L_ins and L_cst. The discriminators learn at full rate.

    Args:
        image_reversal, instance_reversal: factors on the reversed gradient that reaches the detector.
        consistency_gradient: L_cst's gradient into the detector, unreversed, relative to those factors.
    """

    def __init__(
        self,
        image: ImageDiscriminator,
        instance: InstanceDiscriminator,
        image_reversal: float,
        instance_reversal: float,
        consistency_gradient: float,
    ) -> None:
        super().__init__()
        self.image = image
        self.instance = instance
        self.image_reversal = image_reversal
        self.instance_reversal = instance_reversal
        self.consistency_gradient = consistency_gradient

    def forward(
        self,
        features: dict[str, Tensor],
        roi_heads: PaddedROIHeads,
        roi_features: Tensor,
        rois: Samples,
        is_source: Tensor,
        keys: Tensor,
    ) -> dict[str, Tensor]:
        levels = roi_heads.levels(rois.boxes)
        kept = keyed_uniform(keys, "dropout", 4, levels.shape[1], self.instance.hidden) < 0.5

        image_logits = self.image(features, -self.image_reversal)
        roi_logits = self.instance(scale_gradient(roi_features, -self.instance_reversal), levels, kept[:, :2])

        # The detector helps the two discriminators agree, so this pass is not reversed.
        maps = self.image(features, self.consistency_gradient * self.image_reversal)
        pooled = roi_heads.pool({name: logits.sigmoid() for name, logits in maps.items()}, rois.boxes)
        helping = scale_gradient(roi_features, self.consistency_gradient * self.instance_reversal)
        gap = pooled.mean((1, 2, 3)).view_as(levels) - self.instance(helping, levels, kept[:, 2:]).sigmoid()
        return {
            "loss_adv_image": image_loss(list(image_logits.values()), is_source),
            "loss_adv_instance": masked_mean(domain_loss(roi_logits, is_source), rois.valid).mean(),
            "loss_adv_consistency": masked_mean(gap.abs(), rois.valid).mean(),
        }
