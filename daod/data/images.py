"""Image files as 8-bit RGB. OpenCV decodes the pixels; Pillow reads the headers, which OpenCV cannot."""

import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import DaodError
from . import jpeg, tiff
from .levels import to_8_bits

MAX_PIXELS = 80_000_000
# For each EXIF orientation: whether to swap rows and columns, and then the step along each.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_NO_TURN = (False, 1, 1)

cv2.setNumThreads(0)  # a forked loader worker would wait for threads that it does not have
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # failures become DaodErrors


class _Header(NamedTuple):
    size: tuple[int, int]  # the height and width that the decoder gives
    orientation: int = 1  # the EXIF turn that the decoder leaves to us
    no_data: float = math.nan
    premultiplied: bool = False  # whether the decoder darkens 8-bit colours by their alpha


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """Turns whatever is wrong with an image into a DaodError that names it."""
    try:
        yield
    except FileNotFoundError as error:
        raise DaodError(f"{path}: the image is missing") from error
    except Image.DecompressionBombError as error:
        raise DaodError(f"{path}: the image has over {MAX_PIXELS:,} pixels; cut it into tiles") from error
    except UnidentifiedImageError as error:
        raise DaodError(
            f"{path}: the image cannot be decoded (it is damaged, or must be converted to JPEG or PNG)"
        ) from error
    except (OSError, ValueError, TypeError, SyntaxError, struct.error, cv2.error) as error:
        raise DaodError(f"{path}: the image cannot be decoded ({str(error).strip()})") from error


def _require_small(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """The file as Pillow opens it, for images whose values are ids and not colours."""
    with _naming(path), Image.open(path) as image:
        _require_small(image.height, image.width)
        yield image


def _tiff_header(file: BinaryIO) -> _Header:
    tags = tiff.read_tags(file)
    swapped = _TURNS.get(tags.orientation, _NO_TURN)[0]  # OpenCV always turns a TIFF
    size = (tags.width, tags.height) if swapped else (tags.height, tags.width)
    return _Header(size, no_data=tags.no_data, premultiplied=tags.has_alpha)


def _read_header(file: BinaryIO) -> _Header:
    if file.read(4) in tiff.STARTS:
        header = _tiff_header(file)
    else:
        with Image.open(file) as image:
            header = _Header((image.height, image.width), _orientation(image))
    _require_small(*header.size)
    return header


def _orientation(image: Image.Image) -> int:
    try:
        # PNG's own getexif() decodes the pixels; the base class's reads only the header.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # viewers show an image whose EXIF is damaged
        return 1


def _as_labelled(path: str, header: _Header, labelled: tuple[int, int]) -> tuple[tuple[int, int], int]:
    """The height and width to use, and the EXIF orientation that gives them."""
    height, width = header.size
    swapped = _TURNS.get(header.orientation, _NO_TURN)[0]
    shown = (width, height) if swapped else (height, width)
    if labelled == shown or not all(labelled):
        return shown, header.orientation
    if labelled == header.size:  # the labelling tool ignored the rotation
        return header.size, 1
    raise DaodError(
        f"{path}: the image is {shown[1]}×{shown[0]}, but its labels say {labelled[1]}×{labelled[0]}"
    )


def _decode(content: bytes) -> np.ndarray:
    """[H, W] grey, [H, W, 3] BGR or [H, W, 4] BGRA, in the file's own type."""
    levels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if levels is None:
        raise ValueError("it is cut short, damaged or of an unusual kind")
    return levels


def _as_rgb(levels: np.ndarray, header: _Header) -> np.ndarray:
    is_grey = levels.ndim == 2
    if levels.dtype != np.uint8:
        levels = to_8_bits(levels if is_grey else levels[..., :3], header.no_data)
    elif header.premultiplied and levels.shape[2:] == (4,):  # aerial images keep infrared as alpha
        levels = cv2.cvtColor(levels, cv2.COLOR_mRGBA2RGBA)
    return cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB if is_grey else cv2.COLOR_BGR2RGB)


def turned(pixels: np.ndarray, swap: bool, row_step: int, column_step: int) -> np.ndarray:
    """`pixels` [H, W, 3] with rows and columns swapped or not, and then reversed where a step is -1."""
    if swap:
        pixels = pixels.swapaxes(0, 1)
    return np.ascontiguousarray(pixels[::row_step, ::column_step])


def image_size(path: str, labelled_size: tuple[int, int] = (0, 0)) -> tuple[int, int]:
    """The height and width that `read_image` will give, from the header alone."""
    with _naming(path), Path(path).open("rb") as file:
        return _as_labelled(path, _read_header(file), labelled_size)[0]


def read_image(path: str, labelled_size: tuple[int, int] = (0, 0)) -> np.ndarray:
    """[H, W, 3] uint8 RGB. It is an error if a known `labelled_size` (height, width) differs."""
    with _naming(path), Path(path).open("rb") as file:
        header = _read_header(file)
        orientation = _as_labelled(path, header, labelled_size)[1]
        file.seek(0)
        content = file.read()
        levels = jpeg.decode_whole(content, _decode) if content.startswith(jpeg.START) else _decode(content)
        if levels.shape[:2] != header.size:
            raise ValueError("its header states another size than its pixels have")
        return turned(_as_rgb(levels, header), *_TURNS.get(orientation, _NO_TURN))


def image_note(path: str) -> str | None:
    """What the user should know about an image that can be read. For most, this looks at four bytes."""
    with _naming(path), Path(path).open("rb", buffering=0) as file:
        if file.read(2) != jpeg.START:
            return None
        file.seek(-2, os.SEEK_END)
        if file.read(2) == jpeg.END:
            return None
        file.seek(0)
        return "the JPEG lacks its end marker" if jpeg.lacks_end_marker(file.read()) else None


def is_shown_as_read(path: str) -> bool:
    """Whether every browser and labelling tool takes the file for the pixels that `read_image` gives."""
    if Path(path).suffix.lower() not in (".jpg", ".jpeg", ".png"):
        return False
    with _naming(path), Path(path).open("rb") as file:
        if file.read(4) in tiff.STARTS:
            return False
        with Image.open(file) as image:
            is_plain = image.mode in ("RGB", "L", "P") and _orientation(image) == 1
        return is_plain and _decode(Path(path).read_bytes()).dtype == np.uint8


def to_rgb(image: Image.Image) -> np.ndarray:
    """A PIL image as [H, W, 3] uint8 RGB, turned and stretched as its file would be."""
    with _naming(getattr(image, "filename", "") or "a PIL image"):
        image.load()  # this turns a TIFF, and drops its orientation
    orientation = _orientation(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_8_bits(np.asarray(image)))
    elif image.mode == "P":  # Pillow warns if transparency is dropped in one step
        image = image.convert("RGBA")
    return turned(np.array(image.convert("RGB")), *_TURNS.get(orientation, _NO_TURN))
