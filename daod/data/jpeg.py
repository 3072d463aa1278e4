"""Telling a JPEG that lacks only its end marker from one that lacks pixels."""

from collections.abc import Callable

import numpy as np

START = b"\xff\xd8"
END = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_PROGRESSIVE_FRAME = 0xC2
_FILLERS = (bytes(16), bytes(range(170, 186)))
_MOST_REAL_ZEROS = 1024
_MISSING_GREY = 128


def _header(content: bytes) -> tuple[int, bool]:
    """Where the pixels' data starts, which is after any thumbnail, and whether they are progressive."""
    position = len(START)
    progressive = False
    while (position := content.find(b"\xff", position)) >= 0 and position + 1 < len(content):
        marker = content[position + 1]
        if marker == _START_OF_SCAN:
            return position, progressive
        progressive |= marker == _PROGRESSIVE_FRAME
        if marker in (0x00, 0xFF):  # padding
            position += 1
        else:
            position += 2 + int.from_bytes(content[position + 2 : position + 4], "big")
    return len(content), progressive


def lacks_end_marker(content: bytes) -> bool:
    return content.find(END, _header(content)[0]) < 0


def decode_whole(content: bytes, decode: Callable[[bytes], np.ndarray]) -> np.ndarray:
    """The pixels that `decode` finds, or a ValueError if the data ends before the picture does."""
    start, progressive = _header(content)
    if content.rfind(END, start) >= 0:
        pixels = decode(content)
        # The decoder paints grey whatever an early end marker cuts off.
        if (pixels[-1, -1] != _MISSING_GREY).any():
            return pixels
        data = content[: content.find(END, start)]
    else:  # an interrupted copy may be filled up with zeros
        data = content[: len(content.rstrip(b"\0")) + _MOST_REAL_ZEROS]

    # The picture is whole if it does not depend on what follows its data.
    ending = END if progressive else b""
    first, second = (decode(data.rstrip(b"\xff") + filler + ending) for filler in _FILLERS)
    if not np.array_equal(first, second):
        raise ValueError("part of the picture is missing")
    return first
