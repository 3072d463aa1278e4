"""From the levels of a 16-bit or floating-point image to 8 bits."""

import math

import numpy as np

_MOST_SAMPLED_PIXELS = 500_000
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_LEAST_PHOTO_CONTRAST = 32  # in 8-bit levels


def to_8_bits(levels: np.ndarray, no_data: float = math.nan) -> np.ndarray:
    """The uint8 form of an image [H, W] or [H, W, 3], whose missing values are not finite or are `no_data`.

    A colour photograph keeps its tones. Anything else is stretched between its 0.1 and 99.9 percentiles:
    thermal cameras fill a narrow band of their 16 bits, and have a few dead or hot pixels.
    """
    exact = np.promote_types(levels.dtype, np.float32)
    present = np.isfinite(levels) & (levels != no_data)
    step = math.ceil(math.sqrt(levels.shape[0] * levels.shape[1] / _MOST_SAMPLED_PIXELS))
    sample = levels[::step, ::step]
    measured = _without_markers(np.sort(sample[present[::step, ::step]].astype(exact)))
    if not measured.size:
        return np.zeros(levels.shape, np.uint8)

    low, high = np.percentile(measured, [0.1, 99.9]).tolist()
    if levels.dtype == np.uint16 and levels.ndim == 3 and (sample[..., :1] != sample).any():
        shift = next(depth for depth in _BIT_DEPTHS if measured[-1] < 2**depth) - 8
        if high - low >= _LEAST_PHOTO_CONTRAST << shift:
            return np.minimum(levels >> shift, 255).astype(np.uint8)
    if high == low:  # all but a few pixels are alike, and those few are the picture
        low = measured[0].item()
        high = measured[-1].item()

    clipped = np.where(present, levels.astype(exact).clip(low, high), low)
    return ((clipped - low) / ((high - low) or 1) * 255).round().astype(np.uint8)


def _without_markers(ordered: np.ndarray) -> np.ndarray:
    """Sorted levels without those, such as -9999 or 65535, that stand for "no data".

    However many pixels have them, they are the outermost few of the distinct levels, and further from the
    others than those are apart.
    """
    distinct = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
    if len(distinct) < 4:
        return ordered
    outermost = min(max(len(distinct) // 1000, 2), len(distinct) // 4)
    low = distinct[outermost]
    high = distinct[-1 - outermost]
    reach = high - low
    return ordered[(ordered >= low - reach) & (ordered <= high + reach)]
