"""Source images in the look of target images: their colour, contrast, sharpness and noise.

The statistics are local, on a coarse grid, because haze and darkness vary over a frame. Nothing moves, so
the labels still hold.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..layers import keyed_uniform
from ..layers.compiled import compiled
from ..structures import Batch, inside
from .augment import blur, to_bytes

_GRID = (6, 4)  # rows and columns of statistics
_MAX_GAIN = 1.5  # more would mostly amplify the source's compression artefacts
_FLOOR = 0.3 / 255  # keeps the gain of flat regions near 1
_NOISE_SAMPLES = 48  # along each side


@compiled
def _luma_and_chroma(images: Tensor) -> Tensor:
    red = images[:, 0] / 255
    green = images[:, 1] / 255
    blue = images[:, 2] / 255
    luma = (red + green + blue) / 3
    return torch.stack([luma, red - luma, blue - luma], 1)


def _to_rgb(planes: Tensor) -> Tensor:
    luma = planes[:, 0]
    red = planes[:, 1]
    blue = planes[:, 2]
    return torch.stack([luma + red, luma - red - blue, luma + blue], 1).clamp(0, 1)


@dataclass(frozen=True)
class _Grid:
    """Overlapping cells that are stretched over each unpadded image."""

    down: Tensor  # [B, 1, rows, H]: each pixel's share in each row of cells
    across: Tensor  # [B, 1, columns, W]

    @staticmethod
    def over(batch: Batch) -> "_Grid":
        shares = []
        for cells, padded, length in zip(_GRID, batch.images.shape[2:], batch.sizes.T, strict=True):
            centres = torch.arange(cells, device=length.device)[:, None] + 0.5
            at = (torch.arange(padded, device=length.device) + 0.5) / length.view(-1, 1, 1, 1) * cells
            shares.append((-2 * (at - centres).square()).softmax(2) * (at < cells))
        return _Grid(*shares)

    def means(self, planes: Tensor) -> Tensor:
        down, across = (
            shares / shares.sum(3, keepdim=True).clamp(min=1e-9) for shares in (self.down, self.across)
        )
        return down @ planes @ across.mT

    def spread(self, cells: Tensor) -> Tensor:
        return self.down.mT @ (cells @ self.across)


@dataclass(frozen=True)
class _Look:
    grid: _Grid
    colour: Tensor  # [B, 3, rows, columns]
    bands: tuple[Tensor, Tensor]  # what the colour leaves, [B, 3, H, W]: shapes, and the finest detail
    contrasts: list[Tensor]  # each band's mean magnitude on the grid

    @staticmethod
    def of(batch: Batch) -> "_Look":
        grid = _Grid.over(batch)
        planes = _luma_and_chroma(batch.images)
        smooth = blur(planes, inside(batch.sizes, *planes.shape[2:]), planes.new_ones(len(batch)), radius=2)
        colour = grid.means(smooth)
        bands = smooth - grid.spread(colour), planes - smooth
        return _Look(grid, colour, bands, [grid.means(band.abs()) for band in bands])


def _grain(detail: Tensor, sizes: Tensor) -> Tensor:
    """[B]: the median magnitude of the luma's finest detail. Edges are too rare to move it."""
    shares = (torch.arange(_NOISE_SAMPLES, device=sizes.device) + 0.5) / _NOISE_SAMPLES
    rows, columns = (sizes[:, :, None] * shares).long().unbind(1)
    cells = (rows[:, :, None] * detail.shape[3] + columns[:, None]).flatten(1)
    return detail[:, 0].flatten(1).gather(1, cells).abs().sort(1).values[:, cells.shape[1] // 2]


def restyled(source: Batch, target: Batch, probability: float) -> Batch:
    """The source with that share of its images moved, by half the way or more, to their target partners."""
    partners = torch.arange(len(source), device=source.sizes.device) % len(target)
    target = target.map(lambda tensor: tensor[partners])
    own = _Look.of(source)
    wanted = _Look.of(target)
    coin, draw = keyed_uniform(source.keys, "style", 2, 1, 1, 1).unbind(1)
    strength = (0.5 + 0.75 * draw).clamp(max=1) * (coin < probability)

    shapes, detail = (
        band * own.grid.spread(((theirs + _FLOOR) / (ours + _FLOOR)).clamp(max=_MAX_GAIN) ** strength)
        for band, ours, theirs in zip(own.bands, own.contrasts, wanted.contrasts, strict=True)
    )
    planes = own.grid.spread(own.colour.lerp(wanted.colour, strength)) + shapes + detail
    lacking = _grain(wanted.bands[1], target.sizes).square() - _grain(detail, source.sizes).square()
    # The median magnitude of uniform noise is a quarter of its range, and the finest band holds 0.87 of it.
    noise_range = 4.6 * lacking.clamp(min=0).sqrt().view(-1, 1, 1, 1) * strength
    planes[:, :1] += noise_range * (keyed_uniform(source.keys, "grain", 1, *planes.shape[2:]) - 0.5)
    return replace(source, images=to_bytes(_to_rgb(planes), inside(source.sizes, *planes.shape[2:])))
