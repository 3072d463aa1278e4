"""Patch masks: MIC's single one, and SOCCER's complementary pair (its Eq. 5 to 7)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..layers import keyed_uniform


@dataclass(frozen=True)
class Masking:
    """Draws which square patches of an image each view shows.

    Args:
        mode: "complementary", "independent" (dual stochastic) or "single" (MIC).
        patch_sizes: sides in pixels, of which each image draws one.
        ratio: the share that the first view hides.
    """

    mode: str
    patch_sizes: Sequence[int]
    ratio: float

    @property
    def views(self) -> int:
        return 1 if self.mode == "single" else 2

    def __call__(self, keys: Tensor, height: int, width: int) -> Tensor:
        """[views, B, 1, H, W] bool: what each view shows."""
        first = self._draw(keys, "first mask", height, width)
        if self.mode == "single":
            return first[None]
        second = ~first if self.mode == "complementary" else self._draw(keys, "second mask", height, width)
        return torch.stack([first, second])

    def _draw(self, keys: Tensor, purpose: str, height: int, width: int) -> Tensor:
        choice = (keyed_uniform(keys, "patch size", 1, 1, 1) * len(self.patch_sizes)).long()
        visible = torch.zeros(len(keys), 1, height, width, dtype=torch.bool, device=keys.device)
        for index, patch in enumerate(self.patch_sizes):
            grid = max(round(height / patch), 1), max(round(width / patch), 1)
            cells = keyed_uniform(keys, purpose, 1, *grid) >= self.ratio
            rows = torch.arange(height, device=keys.device) * grid[0] // height
            columns = torch.arange(width, device=keys.device) * grid[1] // width
            visible |= (cells & (choice == index))[..., columns][:, :, rows]
        return visible
