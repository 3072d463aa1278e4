"""Images with boxes drawn on them."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps, font_manager
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from ..data.readers.own_files import DRAWN_MARK

JPEG_QUALITY = 90
COLOURS = [tuple(colour[:3].tolist()) for colour in colormaps["tab10"](np.arange(10), bytes=True)]
_LEAST_FONT_SIZE = 11
_TITLE_HEIGHT = 16
_MARGIN = 2


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size)


def annotate(picture: Image.Image, boxes: np.ndarray, classes: Sequence[int], texts: Sequence[str]) -> None:
    """Draw boxes [n, 4] in their classes' colours, the first on top."""
    font_size = max(max(picture.size) // 100, _LEAST_FONT_SIZE)
    font = _font(font_size)
    draw = ImageDraw.Draw(picture)
    labels = list(zip(boxes.tolist(), classes, texts, strict=True))
    for (x0, y0, x1, y1), class_index, text in reversed(labels):
        colour = COLOURS[class_index % len(COLOURS)]
        corner = (x0 + 1, max(y0 - font_size - 1, 0))
        draw.rectangle((x0, y0, x1, y1), outline=colour, width=font_size // 5)
        draw.rectangle(draw.textbbox(corner, text, font), fill=colour)
        draw.text(corner, text, "white", font)


def scaled(image: np.ndarray, side: int) -> tuple[Image.Image, float]:
    """An RGB image [H, W, 3] with its longer side scaled to `side`, and that scale."""
    height, width = image.shape[:2]
    scale = side / max(height, width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return Image.fromarray(image).resize(size), scale


def scaled_with_boxes(
    image: np.ndarray, boxes: np.ndarray, classes: Sequence[int], names: Sequence[str], side: int
) -> Image.Image:
    """An RGB image [H, W, 3] with its longer side scaled to `side`, and its boxes [n, 4]."""
    picture, scale = scaled(image, side)
    annotate(picture, boxes * scale, classes, [names[index] for index in classes])
    return picture


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    classes: Sequence[int],
    names: Sequence[str],
    title: str,
    width: int = 640,
) -> Image.Image:
    """An RGB image [H, W, 3] scaled to fit `width`, with its boxes [n, 4] and a title above."""
    drawn = scaled_with_boxes(image, boxes, classes, names, width)
    picture = Image.new("RGB", (width, drawn.height + _TITLE_HEIGHT), "white")
    picture.paste(drawn, (0, _TITLE_HEIGHT))
    ImageDraw.Draw(picture).text((2, 1), title, "black", _font(_LEAST_FONT_SIZE))
    return picture


def tile(pictures: Sequence[Image.Image], columns: int) -> Image.Image:
    """The pictures row by row on a white sheet."""
    cell_width = max(picture.width for picture in pictures) + 2 * _MARGIN
    cell_height = max(picture.height for picture in pictures) + 2 * _MARGIN
    rows = math.ceil(len(pictures) / columns)
    sheet = Image.new("RGB", (cell_width * min(columns, len(pictures)), cell_height * rows), "white")
    for number, picture in enumerate(pictures):
        row, column = divmod(number, columns)
        sheet.paste(picture, (column * cell_width + _MARGIN, row * cell_height + _MARGIN))
    return sheet


def save_picture(picture: Image.Image, path: Path) -> None:
    """Save it with the mark that keeps it out of datasets. Each format takes the options that it knows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    png_text = PngImagePlugin.PngInfo()
    png_text.add_text("comment", DRAWN_MARK)
    picture.save(path, quality=JPEG_QUALITY, comment=DRAWN_MARK, pnginfo=png_text)
