"""The images that a predictor is given, as files or as pixels."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from ..data.images import image_size, read_image, to_rgb
from ..errors import DaodError

Picture = str | Path | np.ndarray | Image.Image
Source = str | np.ndarray  # a file, or RGB pixels [H, W, 3] that nobody changes


def snapshot(image: Picture) -> Source:
    """Pixels that can change are copied: a camera or an animation may reuse its image for the next frame."""
    if isinstance(image, str | Path):
        return str(image)
    if isinstance(image, Image.Image):
        return snapshot(frozen(to_rgb(image)))
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
        owner = image if image.base is None else image.base
        is_frozen = isinstance(owner, np.ndarray) and owner.flags.owndata and not owner.flags.writeable
        return image if is_frozen else image.copy()
    raise DaodError("an image must be a path, a PIL image, or an RGB array [H, W, 3] of uint8")


def frozen(pixels: np.ndarray) -> np.ndarray:
    """The same pixels, made read-only so that `snapshot` need not copy them."""
    owner = pixels.base if isinstance(pixels.base, np.ndarray) else pixels
    owner.flags.writeable = False
    return pixels


def pixels_of(source: Source) -> np.ndarray:
    return read_image(source) if isinstance(source, str) else source


def pixel_count(source: Source | Path) -> int:
    """An unreadable file has none: reading it will say why."""
    if isinstance(source, np.ndarray):
        return source.shape[0] * source.shape[1]
    try:
        return math.prod(image_size(str(source)))
    except DaodError:
        return 0
