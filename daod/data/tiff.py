"""A TIFF's header, from its tags alone: Pillow opens none with 64-bit or floating-point colour samples."""

import math
import os
from typing import BinaryIO, NamedTuple

from PIL import TiffImagePlugin as tiff

STARTS = tiff.PREFIXES
_BIG_TIFF = 43
_BAND_AFTER_BAND = 2
_ALPHA_KINDS = ((1,), (2,))
_ORIENTATION = 274
_GDAL_NODATA = 42113


class Tags(NamedTuple):
    """What a TIFF's header says about its first picture."""

    height: int
    width: int
    orientation: int
    no_data: float  # NaN if none is stated
    has_alpha: bool


def read_tags(file: BinaryIO) -> Tags:
    """Those of the first picture. Raises a ValueError for a file that OpenCV would silently misread."""
    file.seek(0)
    start = file.read(16)
    tags = tiff.ImageFileDirectory_v2(start if start[2] == _BIG_TIFF else start[:8])
    file.seek(tags.next)
    tags.load(file)

    height = tags.get(tiff.IMAGELENGTH)
    width = tags.get(tiff.IMAGEWIDTH)
    if not (isinstance(height, int) and isinstance(width, int)):
        raise ValueError("it is cut short, or its header is damaged")
    offsets = tags.get(tiff.STRIPOFFSETS) or tags.get(tiff.TILEOFFSETS, ())
    lengths = tags.get(tiff.STRIPBYTECOUNTS) or tags.get(tiff.TILEBYTECOUNTS, ())
    if max(map(sum, zip(offsets, lengths, strict=False)), default=0) > file.seek(0, os.SEEK_END):
        raise ValueError("it is cut short")
    bits = tags.get(tiff.BITSPERSAMPLE, (1,))
    if tags.get(tiff.PLANAR_CONFIGURATION) == _BAND_AFTER_BAND and len(bits) > 1 and bits[0] > 8:
        raise ValueError("it stores deep colour band after band: save it with interleaved pixels")
    return Tags(
        height,
        width,
        orientation=tags.get(_ORIENTATION, 1),
        no_data=float(tags.get(_GDAL_NODATA) or math.nan),
        has_alpha=tags.get(tiff.EXTRASAMPLES) in _ALPHA_KINDS,
    )
