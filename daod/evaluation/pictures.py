"""Images with boxes drawn on them."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps, font_manager
from PIL import Image, ImageDraw, ImageFont

_COLOURS = [tuple(colour[:3].tolist()) for colour in colormaps["tab10"](np.arange(10), bytes=True)]


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size)


def annotate(picture: Image.Image, boxes: np.ndarray, classes: Sequence[int], texts: Sequence[str]) -> None:
    """Draw boxes [n, 4] in their classes' colours, the first on top."""
    size, draw = max(max(picture.size) // 100, 11), ImageDraw.Draw(picture)
    for (x0, y0, x1, y1), kind, text in [*zip(boxes.tolist(), classes, texts, strict=True)][::-1]:
        colour, corner = _COLOURS[kind % len(_COLOURS)], (x0 + 1, max(y0 - size - 1, 0))
        draw.rectangle((x0, y0, x1, y1), outline=colour, width=size // 5)
        draw.rectangle(draw.textbbox(corner, text, _font(size)), fill=colour)
        draw.text(corner, text, "white", _font(size))


def scaled_with_boxes(
    image: np.ndarray, boxes: np.ndarray, classes: Sequence[int], names: Sequence[str], side: int
) -> Image.Image:
    """An RGB image [H, W, 3] with its longer side scaled to `side`, and its boxes [n, 4]."""
    scale = side / max(image.shape[:2])
    scaled = Image.fromarray(image).resize([round(length * scale) or 1 for length in image.shape[1::-1]])
    annotate(scaled, boxes * scale, classes, [names[kind] for kind in classes])
    return scaled


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    classes: Sequence[int],
    names: Sequence[str],
    title: str,
    width: int = 640,
) -> Image.Image:
    """An RGB image [H, W, 3] scaled to fit `width`, with its boxes [n, 4] and a title above."""
    scaled, header = scaled_with_boxes(image, boxes, classes, names, width), 16
    picture = Image.new("RGB", (width, scaled.height + header), "white")
    picture.paste(scaled, (0, header))
    ImageDraw.Draw(picture).text((2, 1), title, "black", _font(11))
    return picture


def tile(pictures: Sequence[Image.Image], columns: int) -> Image.Image:
    width, height = (max(sides) + 4 for sides in zip(*(picture.size for picture in pictures), strict=True))
    sheet = Image.new(
        "RGB", (width * min(columns, len(pictures)), height * -(-len(pictures) // columns)), "white"
    )
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (number % columns * width + 2, number // columns * height + 2))
    return sheet


def save_picture(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, quality=90)
