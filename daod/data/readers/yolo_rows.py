"""The rows of a YOLO label file: boxes, polygons, and boxes followed by keypoints or a track id."""

import math
import re
from dataclasses import dataclass, field

from ...errors import DaodError
from .conventions import centred_corners, enclosing_corners
from .files import read_text

Corners = tuple[float, ...]

_LARGEST_SHARE = 2  # a box may reach over the edge, but a larger number is in another unit
_WHOLE = re.compile(r"\d+(\.0)?")  # as ids and flags are written; shares have more decimals


@dataclass
class Rows:
    """One file's rows, with corners as shares of the image.

    Args:
        clear: the class and the corners of each row that has one reading.
        unclear: the line, the class, the corners as a box and those as a polygon of each other row.
        long_rows: for each clear row of more than six columns, whether it is a "box" or a "polygon".
    """

    clear: list[tuple[int, Corners]] = field(default_factory=list)
    unclear: list[tuple[int, int, Corners, Corners]] = field(default_factory=list)
    long_rows: list[str] = field(default_factory=list)


def parse_rows(file: str, has_keypoints: bool) -> Rows:
    rows = Rows()
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if fields := line.partition("#")[0].split():
            try:
                _add_row(rows, number, fields[:5] if has_keypoints else fields)
            except ValueError as error:
                raise DaodError(f"{file}: line {number}, {line[:60]!r}: {error}") from error
    return rows


def _add_row(rows: Rows, line: int, fields: list[str]) -> None:
    try:
        kind, *values = map(float, fields)
    except ValueError:
        raise ValueError("expected only numbers, with decimal points and separated by spaces") from None
    if not kind.is_integer() or not math.isfinite(sum(values)):
        raise ValueError("expected a whole class number and finite coordinates")
    if len(values) == 5 and (values[4] < 0 or (values[4] > 1 and not values[4].is_integer())):
        raise ValueError(
            "the last number is no confidence or track id; give a turned box as its four corners"
        )
    if len(values) in (4, 5):
        rows.clear.append((int(kind), _box(values)))
        return
    may_be_polygon = len(values) >= 6 and len(values) % 2 == 0
    may_be_box = len(values) >= 6 and _has_id_or_keypoints(fields[5:], values)
    if may_be_box and (not may_be_polygon or max(values[4:]) >= _LARGEST_SHARE):
        rows.clear.append((int(kind), _box(values)))
        rows.long_rows.append("box")
    elif may_be_box:
        rows.unclear.append((line, int(kind), _box(values), _polygon(values)))
    elif may_be_polygon:
        rows.clear.append((int(kind), _polygon(values)))
        rows.long_rows.append("polygon")
    else:
        raise ValueError("expected a class and then x, y, width and height, or a polygon's points")


def _require_shares(values: list[float]) -> None:
    if max(values) > _LARGEST_SHARE:
        raise ValueError("coordinates must be shares of the image's size, not pixels or percent")


def _box(values: list[float]) -> Corners:
    _require_shares(values[:4])
    return centred_corners(*values[:4])


def _polygon(values: list[float]) -> Corners:
    _require_shares(values)
    return enclosing_corners(values[::2], values[1::2])


def _has_id_or_keypoints(extra_fields: list[str], values: list[float]) -> bool:
    """Whether what follows the first four `values` can be a tracker's columns or a pose."""
    extra = values[4:]
    if len(extra) == 2:  # a confidence and a track id, in either order
        return any(
            _WHOLE.fullmatch(text) or value >= 2 for text, value in zip(extra_fields, extra, strict=True)
        )
    if len(extra) % 3 == 0 and all(flag in (0, 1, 2) for flag in extra[2::3]):  # x, y, visibility
        return True
    # Keypoints lie in their box. A polygon's second point, read as the size, would lie among the others.
    box = centred_corners(*values[:4])
    if _is_near(box, values[2], values[3]):
        return False
    return any(
        all(_is_near(box, x, y) or x == y == 0 for x, y in zip(extra[::step], extra[1::step], strict=True))
        for step in (2, 3)
        if len(extra) % step == 0
    )


def _is_near(box: Corners, x: float, y: float) -> bool:
    return box[0] - 0.01 <= x <= box[2] + 0.01 and box[1] - 0.01 <= y <= box[3] + 0.01
