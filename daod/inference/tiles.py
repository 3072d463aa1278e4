"""Overlapping tiles of a large image."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..data.regions import areas, clipped

_OVERLAP = 0.2  # of a tile's side, at least
_MOST_ZOOM_STEP = 4.5  # between one layer of tiles and the next


@dataclass(frozen=True)
class Tiles:
    """Layers of tiles, from those at the trained scale to one that is the whole image.

    Args:
        regions: [T, 4] int: x0, y0, x1, y1 in the image.
        zooms: [T], how many times more each tile is shrunk than those of the first layer.
        extent: the image's width and height.
    """

    regions: np.ndarray
    zooms: np.ndarray
    extent: np.ndarray

    @staticmethod
    def covering(image_size: tuple[int, int], tile_size: tuple[int, int]) -> "Tiles":
        """Both sizes are a height and a width. The coarser layers find objects too large for a tile."""
        extent = np.array(image_size[::-1])
        tile = np.array(tile_size[::-1])
        whole_zoom = max((extent / tile).max(), 1)
        steps = math.ceil(math.log(whole_zoom, _MOST_ZOOM_STEP))
        regions = []
        zooms = []
        for zoom in np.geomspace(1, whole_zoom, steps + 1):
            width, height = np.minimum(np.round(tile * zoom).astype(int), extent)
            for y in _starts(extent[1], height):
                for x in _starts(extent[0], width):
                    regions.append((x, y, x + width, y + height))
                    zooms.append(zoom)
        return Tiles(np.array(regions), np.array(zooms), extent)

    def picture(self, pixels: np.ndarray, tile: int, scale: float) -> np.ndarray:
        """A tile's part of the image [H, W, 3]. `scale` is the factor on the first layer."""
        x0, y0, x1, y1 = self.regions[tile].tolist()
        width, height = (max(round(side * scale / self.zooms[tile]), 1) for side in (x1 - x0, y1 - y0))
        part = Image.fromarray(pixels[y0:y1, x0:x1])
        return np.asarray(part.resize((width, height), Image.Resampling.BILINEAR))

    def finer_overlap(self, tile: int) -> np.ndarray:
        """The width and height of a box that some tile of the next finer layer is sure to show whole."""
        finer = self.regions[self.zooms < self.zooms[tile]]
        return _OVERLAP * (finer[-1, 2:] - finer[-1, :2]) if len(finer) else np.zeros(2)

    def clearances(self, boxes: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        """[..., 4]: how far each side of the `boxes` [..., 4] lies within its tile's seam.

        The unit is the tile's shorter side. The image's own border is no seam, and infinitely far.
        """
        regions = self.regions[tiles]
        sides = (regions[..., 2:] - regions[..., :2]).min(-1, keepdims=True)
        is_border = regions == [0, 0, *self.extent]
        return np.where(is_border, np.inf, (boxes - regions) * [1, 1, -1, -1] / sides)

    def touching(self, box: np.ndarray) -> np.ndarray:
        """The indices of the tiles that show any of a box [4]."""
        return np.flatnonzero(areas(clipped(self.regions, box)) > 0)


def _starts(length: int, side: int) -> list[int]:
    count = math.ceil((length - side) / (side * (1 - _OVERLAP))) + 1
    return np.linspace(0, length - side, count).round().astype(int).tolist()
