"""Where a view lies in its image, so that what is known of the whole image can be looked up for the view."""

import os
import zlib
from dataclasses import dataclass

import numpy as np


def file_number(file: str) -> int:
    """Stands for a file in a tensor."""
    return zlib.crc32(os.fsencode(file))


@dataclass(frozen=True)
class Origin:
    """The image that a view shows a part of.

    Args:
        frame: [4]: the image's left, top, right and bottom edge, in the view's pixels. In a mirrored view the
            left edge lies to the right.
    """

    file: str
    frame: np.ndarray

    def resampled(self, corner: np.ndarray, factors: np.ndarray) -> "Origin":
        """After the view is cut at `corner` [2] and scaled by `factors` [4]."""
        return Origin(self.file, (self.frame - np.tile(corner, 2)) * factors)

    def flipped(self, axis: int, length: int) -> "Origin":
        frame = self.frame.copy()
        frame[axis::2] = length - frame[axis::2]
        return Origin(self.file, frame)


def origin_row(origin: Origin | None) -> list[float]:
    """A row of `Batch.origins`."""
    return [file_number(origin.file), *origin.frame.tolist()] if origin else [-1.0] * 5
