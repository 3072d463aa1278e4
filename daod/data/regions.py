"""Boxes as NumPy arrays [..., 4]: x0, y0, x1, y1."""

import numpy as np


def areas(boxes: np.ndarray) -> np.ndarray:
    """0 for a box whose corners are not in order."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def clipped(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The part of each box that lies in its region."""
    starts = np.maximum(boxes[..., :2], regions[..., :2])
    return np.concatenate([starts, np.minimum(boxes[..., 2:], regions[..., 2:])], -1)
