"""The demo's data: coloured shapes among dull clutter, in clear weather and in fog."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ["disc", "square", "triangle"]
_COLOURS = np.array([[225, 50, 50], [50, 205, 50], [50, 80, 225]])
SIZE = 96
_CELL = SIZE // 2  # a shape stays in its own quarter, so that none hides another


def _smooth_noise(rng: np.random.Generator, low: float, high: float, channels: int) -> np.ndarray:
    coarse = rng.uniform(low, high, (channels, 4, 4)).astype(np.float32)
    planes = [Image.fromarray(plane).resize((SIZE, SIZE), Image.Resampling.BILINEAR) for plane in coarse]
    return np.stack([np.asarray(plane) for plane in planes], -1)


def draw_scene(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, list[int]]]]:
    """An image, and the class and x, y, width, height of each shape in it."""
    image = Image.fromarray(_smooth_noise(rng, 90, 160, 3).astype(np.uint8))
    draw, shapes = ImageDraw.Draw(image), []
    for x, y, width, height in rng.integers([-10, -10, 4, 4], [SIZE, SIZE, 30, 30], (25, 4)):
        dull = rng.integers(40, 200) + rng.integers(-25, 26, 3)
        draw.rectangle((x, y, x + width, y + height), tuple(dull.tolist()))
    for quarter in rng.permutation(4)[: rng.integers(2, 5)]:
        kind, side = int(rng.integers(len(CLASSES))), int(rng.integers(18, 36))
        x, y = (int(cell * _CELL + rng.integers(_CELL - side)) for cell in divmod(quarter, 2))
        right, bottom, colour = (
            x + side - 1,
            y + side - 1,
            tuple((_COLOURS[kind] + rng.integers(-25, 26, 3)).tolist()),
        )
        if CLASSES[kind] == "triangle":
            draw.polygon([(x, bottom), (right, bottom), ((x + right) / 2, y)], colour)
        else:
            (draw.ellipse if CLASSES[kind] == "disc" else draw.rectangle)((x, y, right, bottom), colour)
        shapes.append((kind, [x, y, side, side]))
    return image, shapes


def add_fog(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Patchy fog, from thin to dense, and sensor noise."""
    visibility = rng.uniform(0.12, 0.5) * _smooth_noise(rng, 0.8, 1.2, 1)
    noisy = np.asarray(image) * visibility + 170 * (1 - visibility) + rng.normal(0, 3, (SIZE, SIZE, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def write_split(folder: Path, count: int, rng: np.random.Generator, fog: bool, labelled: bool) -> str:
    """Draw `count` images into `folder`. Returns the dataset's path: a COCO file if it is labelled."""
    folder.mkdir(parents=True, exist_ok=True)
    coco: dict[str, list[dict[str, Any]]] = {
        "images": [],
        "annotations": [],
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)],
    }
    for number in range(1, count + 1):
        image, shapes = draw_scene(rng)
        (add_fog(image, rng) if fog else image).save(folder / f"{number}.png")
        coco["images"].append({"id": number, "file_name": f"{number}.png", "height": SIZE, "width": SIZE})
        for kind, box in shapes:
            ids = {"id": len(coco["annotations"]) + 1, "image_id": number, "category_id": kind + 1}
            coco["annotations"].append({**ids, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    if not labelled:
        return str(folder)
    folder.with_suffix(".json").write_text(json.dumps(coco))
    return str(folder.with_suffix(".json"))
