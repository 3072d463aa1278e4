"""The demo's data: shapes in clear weather, and the same kind of scene in a rainy fog."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ["disc", "square", "triangle"]
SIZE = 96
_CELL = SIZE // 2  # a shape stays in its own quarter, so that none hides another


def _smooth_noise(rng: np.random.Generator, low: float, high: float, channels: int) -> np.ndarray:
    coarse = rng.uniform(low, high, (channels, 4, 4)).astype(np.float32)
    planes = [Image.fromarray(plane).resize((SIZE, SIZE), Image.Resampling.BILINEAR) for plane in coarse]
    return np.stack([np.asarray(plane) for plane in planes], -1)


def draw_scene(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, list[int]]]]:
    """An image, and the class and x, y, width, height of each shape in it."""
    image = Image.fromarray(_smooth_noise(rng, 20, 110, 3).astype(np.uint8))
    draw, shapes = ImageDraw.Draw(image), []
    for quarter in rng.permutation(4)[: rng.integers(2, 5)]:
        kind, side = int(rng.integers(len(CLASSES))), int(rng.integers(18, 36))
        x, y = (int(cell * _CELL + rng.integers(_CELL - side)) for cell in divmod(quarter, 2))
        right, bottom, colour = x + side - 1, y + side - 1, tuple(rng.integers(130, 256, 3).tolist())
        if CLASSES[kind] == "triangle":
            draw.polygon([(x, bottom), (right, bottom), ((x + right) / 2, y)], colour)
        else:
            (draw.ellipse if CLASSES[kind] == "disc" else draw.rectangle)((x, y, right, bottom), colour)
        shapes.append((kind, [x, y, side, side]))
    return image, shapes


def add_weather(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Patchy fog, rain streaks and sensor noise, from mild to heavy."""
    severity = rng.uniform(0.2, 1)
    visibility = 1 - severity * _smooth_noise(rng, 0.5, 0.85, 1)
    image = Image.fromarray((np.asarray(image) * visibility + 170 * (1 - visibility)).astype(np.uint8))
    draw = ImageDraw.Draw(image, "RGBA")
    for x, y in rng.uniform(-10, SIZE, (int(50 * severity), 2)):
        draw.line((x, y, x + 6, y + 20), (255, 255, 255, 130))
    noisy = np.asarray(image) + rng.normal(0, 14 * severity, (SIZE, SIZE, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def write_split(folder: Path, count: int, rng: np.random.Generator, weather: bool, labelled: bool) -> str:
    """Draw `count` images into `folder`. Returns the dataset's path: a COCO file if it is labelled."""
    folder.mkdir(parents=True, exist_ok=True)
    coco: dict[str, list[dict[str, Any]]] = {
        "images": [],
        "annotations": [],
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)],
    }
    for number in range(1, count + 1):
        image, shapes = draw_scene(rng)
        (add_weather(image, rng) if weather else image).save(folder / f"{number}.png")
        coco["images"].append({"id": number, "file_name": f"{number}.png", "height": SIZE, "width": SIZE})
        for kind, box in shapes:
            ids = {"id": len(coco["annotations"]) + 1, "image_id": number, "category_id": kind + 1}
            coco["annotations"].append({**ids, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    if not labelled:
        return str(folder)
    folder.with_suffix(".json").write_text(json.dumps(coco))
    return str(folder.with_suffix(".json"))
