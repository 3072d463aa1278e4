"""The masked autoencoder branch: it rebuilds the backbone's last map from a masked encoder pass."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...layers import keyed_uniform
from ...modeling.detr.pyramid import Pyramid
from ...modeling.detr.transformer import Decoder, Fp32Linear, LayerSizes
from ...structures import masked_mean


class MaskedAutoencoder(nn.Module):
    """A small decoder that rebuilds one level of the backbone from the encoder's output.

    Args:
        depth: its number of layers.
        grid: the height and width of its table of queries.
        level: the pyramid's level to rebuild, which had `channels` before its projection.
        ratio: the share of cells that `mask` hides.
    """

    def __init__(
        self, sizes: LayerSizes, depth: int, grid: Sequence[int], level: int, channels: int, ratio: float
    ) -> None:
        super().__init__()
        self.arguments = (sizes, depth, grid, level, channels, ratio)
        self.level = level
        self.ratio = ratio
        self.queries = nn.Parameter(torch.randn(*grid, 2 * sizes.width))  # position, then content
        self.mask_query = nn.Parameter(torch.randn(sizes.width))
        self.reference_points = Fp32Linear(sizes.width, 2)
        self.decoder = Decoder(sizes, depth)
        self.output = nn.Linear(sizes.width, channels)

    def reinitialise(self, seed: int) -> None:
        """The seed keeps all ranks equal."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.load_state_dict(MaskedAutoencoder(*self.arguments).state_dict())

    def mask(self, pyramid: Pyramid, keys: Tensor) -> Pyramid:
        """Hide cells from attention. The geometry stays that of the real padding."""
        kept = keyed_uniform(keys, "MAE mask", pyramid.visible.shape[1]) >= self.ratio
        return replace(pyramid, visible=pyramid.visible & kept)

    def forward(self, memory: Pyramid, wanted: Tensor) -> Tensor:
        """Each image's mean squared error, [B], against `wanted` [B, C, h, w] on all unpadded cells."""
        centres, visible = (memory.split(cells)[self.level] for cells in (memory.centres, memory.visible))
        # The table is stretched over each unpadded image, so that any size works.
        table = self.queries.permute(2, 0, 1).expand(len(memory), -1, -1, -1)
        queries = F.grid_sample(table, 2 * centres[:, None] - 1, padding_mode="border", align_corners=False)
        positions, content = queries[:, :, 0].transpose(1, 2).chunk(2, -1)
        content = torch.where(visible[..., None], content, self.mask_query)
        states = self.decoder(content, positions, self.reference_points(positions).sigmoid(), memory)[-1]
        errors = (self.output(states).float() - wanted.detach().flatten(2).transpose(1, 2)).square().mean(-1)
        return masked_mean(errors, (centres < 1).all(-1))
