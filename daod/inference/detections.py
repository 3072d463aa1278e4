"""What a model has found in one image."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Detections:
    """One image's objects, best first."""

    boxes: np.ndarray  # [n, 4]: x0, y0, x1, y1 in the image's pixels
    scores: np.ndarray  # [n]
    classes: np.ndarray  # [n]: indices into the predictor's `classes`
    names: list[str]
