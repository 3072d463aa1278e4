"""The geometry of a padded feature pyramid that is flattened to one sequence of S cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...structures import Rows


@dataclass(frozen=True)
class Pyramid(Rows):
    """L levels of padded maps as one sequence of S cells per image."""

    tokens: Tensor  # [B, S, C]
    centres: Tensor  # [B, S, 2]: each cell's (x, y), where 1 is the edge of the unpadded image
    valid_ratios: Tensor  # [B, L, 2]: the unpadded share of each level's width and height
    cell_sizes: Tensor  # [B, L, 2]: one cell as a share of each level's width and height
    visible: Tensor  # [B, S]: the cells that attention may read
    shapes: tuple[tuple[int, int], ...]  # each level's height and width

    @staticmethod
    def flatten(maps: Sequence[Tensor], sizes: Tensor, padded_size: Sequence[int]) -> "Pyramid":
        """From maps [B, C, h, w] of images that have `sizes` [B, 2] within `padded_size`."""
        centres = []
        extents = []
        cell_sizes = []
        visible = []
        for level in maps:
            rows, columns = (torch.arange(side, device=level.device) for side in level.shape[2:])
            # A cell is padding if its first pixel is.
            down, across = (
                cells * padded_size[axis] < sizes[:, axis, None] * cells.shape[0]
                for axis, cells in enumerate((rows, columns))
            )
            valid = down[:, :, None] & across[:, None]
            extent = torch.stack([across.sum(1), down.sum(1)], 1)
            grid = torch.stack(torch.meshgrid(columns + 0.5, rows + 0.5, indexing="xy"), -1).flatten(0, 1)
            centres.append(grid / extent[:, None])
            extents.append(extent)
            cell_sizes.append(1 / (grid[-1] + 0.5))
            visible.append(valid.flatten(1))
        tokens = torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1)
        shapes = tuple((level.shape[2], level.shape[3]) for level in maps)
        cells = torch.stack(cell_sizes).repeat(len(sizes), 1, 1)
        ratios = torch.stack(extents, 1) * cells
        return Pyramid(tokens, torch.cat(centres, 1), ratios, cells, torch.cat(visible, 1), shapes)

    def followed_by(self, other: "Pyramid") -> "Pyramid":
        """One batch with the images of both."""
        rows = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        joined = {name: torch.cat([value, getattr(other, name)]) for name, value in rows.items()}
        return Pyramid(**joined, shapes=self.shapes)

    def split(self, cells: Tensor) -> tuple[Tensor, ...]:
        """A tensor [B, S, ...] level by level."""
        return cells.split([height * width for height, width in self.shapes], 1)

    def maps(self) -> list[Tensor]:
        """The tokens as one map [B, C, h, w] per level."""
        levels = zip(self.split(self.tokens), self.shapes, strict=True)
        return [tokens.unflatten(1, shape).permute(0, 3, 1, 2) for tokens, shape in levels]


def sine_code(centres: Tensor, width: int) -> Tensor:
    """[..., width] for points [..., 2]: y's half first, with sines and cosines interleaved."""
    periods = 10000 ** (torch.arange(width // 4, device=centres.device) / (width // 4))
    angles = 2 * math.pi * centres.flip(-1)[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-3)
