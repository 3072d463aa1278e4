"""Domain discriminators on the backbone, the encoder and the decoder."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from ...layers import scale_gradient
from ...layers.fused_relu import conv_relu, linear_relu


class _ThreeLayers(nn.Sequential):
    def __init__(self, layer: Callable[[int, int], nn.Module], channels: int, width: int) -> None:
        super().__init__(layer(channels, width), nn.ReLU(), layer(width, width), nn.ReLU(), layer(width, 2))

    def forward(self, inputs: Tensor) -> Tensor:
        first, _, second, _, last = self
        with_relu: Callable[..., Tensor] = conv_relu if isinstance(first, nn.Conv2d) else linear_relu
        return last(with_relu(second, with_relu(first, inputs)))


def domain_loss(logits: Tensor, sources: int) -> Tensor:
    """The mean cross-entropy of the first `sources` rows of `logits` [B, 2, n] plus that of the rest."""
    log_probabilities = logits.float().log_softmax(1)
    return -log_probabilities[:sources, 0].mean() - log_probabilities[sources:, 1].mean()


class Discriminators(nn.Module):
    """MRT's three discriminators. Each reverses its input's gradient and gives logits [B, 2, positions].

    Args:
        backbone_channels: of the backbone's last map.
        width, levels: the transformer's.
    """

    def __init__(self, backbone_channels: int, width: int, levels: int) -> None:
        super().__init__()
        convolution = partial(nn.Conv2d, kernel_size=3, padding=1)
        self.for_backbone = _ThreeLayers(convolution, backbone_channels, width)
        self.for_encoder = nn.ModuleList(_ThreeLayers(convolution, width, width) for _ in range(levels))
        self.for_decoder = _ThreeLayers(nn.Linear, width, width)

    def backbone(self, features: Tensor) -> Tensor:
        return self.for_backbone(scale_gradient(features, -1)).flatten(2)

    def encoder(self, maps: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.for_encoder, maps, strict=True)
        return torch.cat([network(scale_gradient(level, -1)).flatten(2) for network, level in pairs], 2)

    def decoder(self, queries: Tensor) -> Tensor:
        return self.for_decoder(scale_gradient(queries, -1)).transpose(1, 2)
