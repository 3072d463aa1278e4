"""Images with boxes drawn on them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps, font_manager
from PIL import Image, ImageDraw, ImageFont

_COLOURS = [tuple(colour[:3].tolist()) for colour in colormaps["tab10"](np.arange(10), bytes=True)]


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    classes: Sequence[int],
    names: Sequence[str],
    title: str,
    width: int = 640,
) -> Image.Image:
    """An RGB image [H, W, 3] scaled to fit `width`, with its boxes [n, 4] and a title above."""
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 11)
    scale, header = width / max(image.shape[:2]), 16
    scaled = Image.fromarray(image).resize([round(side * scale) or 1 for side in image.shape[1::-1]])
    picture = Image.new("RGB", (width, scaled.height + header), "white")
    picture.paste(scaled, (0, header))
    draw = ImageDraw.Draw(picture)
    for (x0, y0, x1, y1), kind in zip(boxes * scale + [0, header, 0, header], classes, strict=True):
        colour = _COLOURS[kind % len(_COLOURS)]
        draw.rectangle((x0, y0, x1, y1), outline=colour, width=2)
        corner = (x0 + 1, max(y0 - 12, header))
        draw.rectangle(draw.textbbox(corner, names[kind], font), fill=colour)
        draw.text(corner, names[kind], "white", font)
    draw.text((2, 1), title, "black", font)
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
