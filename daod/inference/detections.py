"""What a model has found in one image."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from ..evaluation.pictures import annotate
from .sources import Source, pixels_of


@dataclass(frozen=True)
class Detections:
    """One image's objects, best first.

    Attributes:
        boxes: [n, 4]: x0, y0, x1, y1 in the image's pixels.
        scores: [n], from 0 to 1.
        classes: [n]: indices into the predictor's `classes`.
        names: the names of those classes.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    names: list[str]
    image: Source = field(repr=False)

    def plot(self) -> Image.Image:
        """The image with the boxes, names and scores drawn. A notebook shows it, and it has `save(path)`."""
        picture = Image.fromarray(pixels_of(self.image))
        texts = [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True)]
        annotate(picture, self.boxes, self.classes.tolist(), texts)
        return picture
