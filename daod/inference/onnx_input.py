"""The start of an exported graph: from one RGB image to the detector's resized and padded input."""

import re

import onnx

OUTPUTS = ["pixels", "sizes", "original"]

_GRAPH = """
before ({image_type} image) => (float[1, 3, h, w] pixels, int64[1, 2] sizes, float[2] original)
<double short = {{{short}}}, double long = {{{long}}}, double whole = {{1}}, double half = {{0.5}},
 int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, float nudge = {{0.5}},
 int64[1] first = {{0}}, int64[1] second = {{1}}, int64[6] none = {{0, 0, 0, 0, 0, 0}},
 int64[1] multiple = {{{multiple}}}, int64[3] flat_lines = {{0, 0, -1}}, int64[3] rgb_lines = {{0, 3, -1}}>
{{
    {layout}
    original = Cast <to = 1> (shape)
    {size}
    sizes = Unsqueeze(size, first)
    old_height = Gather(shape, zero)
    old_width = Gather(shape, one)
    new_height = Gather(size, zero)
    new_width = Gather(size, one)

    {resample_columns}
    rows = Transpose <perm = [2, 1, 0]> (new_columns)
    {resample_rows}
    planes = Transpose <perm = [1, 0, 2]> (new_rows)
    batch = Unsqueeze(planes, first)

    negative = Neg(size)
    missing = Mod(negative, multiple)
    pads = Concat <axis = 0> (none, missing)
    pixels = Pad(batch, pads)
}}
"""

# The image's `shape`, and its `columns` [width, 3, height].
_ANY_SIZE = """
    shape = Shape <end = 2> (image)
    columns = Transpose <perm = [1, 2, 0]> (image)
"""
_FIXED_SIZE = """
    shape = Shape <start = 2> (image)
    channels = Squeeze(image, first)
    columns = Transpose <perm = [2, 0, 1]> (channels)
"""

# Detectron2's rule, step by step and in double precision, so that halves round alike.
_SIZE = """
    sides = Cast <to = 11> (shape)
    least = ReduceMin(sides)
    scale = Div(short, least)
    scaled = Mul(sides, scale)
    most = ReduceMax(scaled)
    room = Div(long, most)
    shrink = Min(room, whole)
    fitted = Mul(scaled, shrink)
    shifted = Add(fitted, half)
    visible = Max(shifted, whole)
    size = Cast <to = 7> (visible)
"""
_SAME_SIZE = "size = Identity(shape)"

# Pillow's bilinear resampling along the first axis, from `source` [old, 3, n] to `target` [new, 3, n].
# OpenVINO ignores the `antialias` of ONNX's Resize, so each new line is written out as a weighted sum of
# `taps` old ones. Positions are counted in 1 / (2 new) of an old line, which makes them integers.
_RESAMPLE = """
    _larger = Max({old}, {new})
    _radius = Mul(_larger, two)
    _old_pitch = Mul({new}, two)
    _new_pitch = Mul({old}, two)
    _numbers = Range(zero, {new}, one)
    _column = Unsqueeze(_numbers, second)
    _edges = Mul(_column, _new_pitch)
    _centres = Add(_edges, {old})

    _reach = Sub(_centres, _radius)
    _reach_rounded = Add(_reach, {new})
    _reach_inside = Max(_reach_rounded, zero)
    _starts = Div(_reach_inside, _old_pitch)
    _span = Div(_radius, {new})
    _taps = Add(_span, one)
    _steps = Range(zero, _taps, one)
    _sources = Add(_starts, _steps)

    _source_edges = Mul(_sources, _old_pitch)
    _source_centres = Add(_source_edges, {new})
    _offsets = Sub(_source_centres, _centres)
    _distances = Abs(_offsets)
    _nearness = Sub(_radius, _distances)
    _triangle = Max(_nearness, zero)
    _exist = Less(_sources, {old})
    _counts = Where(_exist, _triangle, zero)
    _shares = Cast <to = 1> (_counts)
    _totals = ReduceSum(_shares, second)
    _weights = Div(_shares, _totals)

    _indices = Where(_exist, _sources, zero)
    _gathered = Gather({source}, _indices)
    _flat = Reshape(_gathered, flat_lines)
    _levels = Cast <to = 1> (_flat)
    _factors = Unsqueeze(_weights, second)
    _products = MatMul(_factors, _levels)
    _sums = Reshape(_products, rgb_lines)
    _nudged = Add(_sums, nudge)
    {target} = Floor(_nudged)
"""


def _resampling(source: str, target: str, old: str, new: str) -> str:
    """`_RESAMPLE`, where names that start with an underscore are made unique."""
    return re.sub(r"\b_", f"{source}_", _RESAMPLE).format(source=source, target=target, old=old, new=new)


def input_graph(
    short_side: int, longest_side: int, multiple: int, size: tuple[int, int] | None = None
) -> onnx.GraphProto:
    """Maps "image" [H, W, 3] uint8 to `OUTPUTS`: the padded batch, its unpadded size, and (H, W).

    Args:
        short_side, longest_side: INPUT.MIN_SIZE_TEST, where 0 means no resizing, and MAX_SIZE_TEST.
        multiple: what the padded sides are multiples of.
        size: if given, "image" is [1, 3, H, W] float32, with this height and width.
    """
    text = _GRAPH.format(
        image_type=f"float[1, 3, {size[0]}, {size[1]}]" if size else "uint8[height, width, 3]",
        layout=_FIXED_SIZE if size else _ANY_SIZE,
        short=short_side,
        long=longest_side,
        multiple=multiple,
        size=_SIZE if short_side else _SAME_SIZE,
        resample_columns=_resampling("columns", "new_columns", old="old_width", new="new_width"),
        resample_rows=_resampling("rows", "new_rows", old="old_height", new="new_height"),
    )
    return onnx.parser.parse_graph(text)
