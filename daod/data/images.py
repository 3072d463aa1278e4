"""Decoding image files to 8-bit RGB."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from ..errors import DaodError

MAX_PIXELS = 80_000_000
_ORIENTATION_TAG = 0x0112


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except FileNotFoundError as error:
        raise DaodError(f"{path}: the image is missing") from error
    except Image.DecompressionBombError as error:
        raise DaodError(f"{path}: the image has over {MAX_PIXELS:,} pixels; cut it into tiles") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise DaodError(f"{path}: the image cannot be decoded ({error})") from error


def _size(image: Image.Image, labelled: tuple[int, int]) -> tuple[tuple[int, int], bool]:
    """The height and width to use, and whether they take the EXIF rotation into account."""
    stored = (image.height, image.width)
    # PNG's own getexif() decodes the pixels; the base class's reads only the header.
    orientation = Image.Image.getexif(image).get(_ORIENTATION_TAG, 1)
    shown = stored[::-1] if orientation in (5, 6, 7, 8) and image.format != "TIFF" else stored
    if labelled == shown or not all(labelled):
        return shown, orientation != 1
    if labelled == stored:  # the labelling tool ignored the rotation
        return stored, False
    raise DaodError(
        f"{image.filename}: the image is {shown[1]}×{shown[0]}, "  # type: ignore[attr-defined]
        f"but its labels say {labelled[1]}×{labelled[0]}"
    )


def image_size(path: str, labelled_size: tuple[int, int] = (0, 0)) -> tuple[int, int]:
    """The height and width that `read_image` will give, from the header alone."""
    with opened(path) as image:
        return _size(image, labelled_size)[0]


def read_image(path: str, labelled_size: tuple[int, int] = (0, 0)) -> np.ndarray:
    """[H, W, 3] uint8 RGB. It is an error if a known `labelled_size` (height, width) differs."""
    with opened(path) as image:
        if _size(image, labelled_size)[1]:
            ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)


def to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return _stretch(np.asarray(image, dtype=np.float32))
    if image.mode != "RGB":  # converting would copy it all the same
        image = (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
    return np.array(image)


def _stretch(levels: np.ndarray) -> np.ndarray:
    """Thermal cameras fill a narrow band of their 16 bits, and have a few dead or hot pixels."""
    low, high = np.percentile(levels, [0.1, 99.9])
    grey = np.clip((levels - low) * (255 / max(high - low, 1e-6)), 0, 255).round().astype(np.uint8)
    return np.repeat(grey[..., None], 3, axis=2)
