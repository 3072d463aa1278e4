"""The test images with the most errors: their labels beside their detections."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ...errors import DaodError
from ..mistakes import ERRORS, Mistakes, Verdict
from ..pictures import COLOURS, annotate, scaled

_IMAGES = 12
_SIDE = 800
_QUALITY = 80
# Positions in `COLOURS`.
_COLOUR_OF = {
    Verdict.CORRECT: 2,
    Verdict.MISSED: 1,
    Verdict.WRONG_CLASS: 4,
    Verdict.BADLY_PLACED: 0,
    Verdict.DUPLICATE: 6,
    Verdict.FALSE: 3,
    Verdict.IGNORED: 7,
}
LEGEND = [(verdict.words, f"rgb{COLOURS[colour]}") for verdict, colour in _COLOUR_OF.items()]


@dataclass(frozen=True)
class WorstImage:
    """One image of the page.

    Args:
        caption: its errors, in words.
        pictures: "Labels" and "Detections" as JPEG in Base64; none if the image cannot be decoded.
    """

    file: str
    caption: str
    pictures: dict[str, str]


def worst_images(mistakes: Mistakes) -> list[WorstImage]:
    counts = mistakes.by_image()
    errors = counts[:, ERRORS].sum(1)
    worst = []
    images = np.argsort(-errors, kind="stable")[:_IMAGES]
    for image in images[errors[images] > 0]:
        caption = ", ".join(f"{counts[image, kind]} {kind.words}" for kind in ERRORS if counts[image, kind])
        try:
            pictures = _pictures(mistakes, image)
        except DaodError as error:  # scoring a file of predictions has read only the image's header
            pictures = {}
            caption += f". {error}"
        worst.append(WorstImage(mistakes.matching.dataset.files[image], caption, pictures))
    return worst


def _pictures(mistakes: Mistakes, image: int) -> dict[str, str]:
    matching = mistakes.matching
    dataset = matching.dataset
    picture, scale = scaled(dataset.pixels(image), _SIDE)
    labels = dataset.box_rows(image)
    names = [dataset.classes[kind] for kind in dataset.box_classes[labels]]
    found = np.flatnonzero((matching.images == image) & (mistakes.of_detections != Verdict.IGNORED))
    texts = [f"{dataset.classes[matching.classes[row]]} {matching.scores[row]:.2f}" for row in found]
    boxes = matching.detections[found, 3:]
    return {
        "Labels": _drawn(picture, scale * dataset.boxes[labels], mistakes.of_boxes[labels], names),
        "Detections": _drawn(picture, scale * boxes, mistakes.of_detections[found], texts),
    }


def _drawn(picture: Image.Image, boxes: np.ndarray, verdicts: np.ndarray, texts: list[str]) -> str:
    """Only errors are named, and they lie on top."""
    order = np.argsort(-verdicts, kind="stable")
    colours = [_COLOUR_OF[verdicts[row]] for row in order]
    picture = picture.copy()
    annotate(picture, boxes[order], colours, [texts[row] if verdicts[row] in ERRORS else "" for row in order])
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=_QUALITY)
    return base64.b64encode(stream.getvalue()).decode()
