"""Generated datasets, and the shipped configs with random weights."""

import functools
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import nn

from daod import load_config
from daod.config import SHIPPED_CONFIGS, as_overrides

Size = tuple[int, int]
CITYSCAPES: Size = (1024, 2048)
CLASSES = 8


@functools.cache
def _png(size: Size) -> bytes:
    """Smooth colours with grain. At 2048×1024 the file has 2.8 MB, a little more than Cityscapes'."""
    rng = np.random.default_rng(0)
    smooth = Image.fromarray(rng.integers(20, 230, (24, 48, 3), dtype=np.uint8)).resize(size[::-1])
    file = io.BytesIO()
    Image.fromarray(np.asarray(smooth) + rng.integers(0, 4, (*size, 3), dtype=np.uint8)).save(file, "PNG")
    return file.getvalue()


def write_dataset(folder: Path, sizes: Sequence[Size], boxes: int, images: int) -> str:
    """Write generated PNGs with random boxes, and return the path of their COCO file.

    Args:
        folder: must not exist.
        sizes: the (height, width) that the images take in turn.
        boxes: the mean number in an image.
        images: their number.
    """
    rng = np.random.default_rng(0)
    entries = []
    annotations: list[dict[str, Any]] = []
    folder.mkdir(parents=True)
    for number in range(images):
        height, width = sizes[number % len(sizes)]
        file = folder / f"{number}.png"
        if number < len(sizes):
            file.write_bytes(_png((height, width)))
        else:
            file.hardlink_to(folder / f"{number % len(sizes)}.png")
        entries.append({"id": number, "file_name": file.name, "height": height, "width": width})
        count = rng.poisson(boxes)
        if number == 0:  # training needs one box of each class, even where the other images have none
            count = max(count, CLASSES)
        for _ in range(count):
            extent = np.exp(rng.uniform(-4, -1.2, 2)) * height
            corner = rng.random(2) * ([width, height] - extent)
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": len(annotations) % CLASSES}
            annotations.append({**ids, "bbox": [*corner, *extent]})
    categories = [{"id": number, "name": f"class {number}"} for number in range(CLASSES)]
    path = folder / "labels.json"
    path.write_text(json.dumps({"images": entries, "annotations": annotations, "categories": categories}))
    return str(path)


def shipped_config(name: str, device: torch.device, overrides: dict[str, Any]) -> CfgNode:
    """configs/NAME.yaml, with random weights and `CLASSES` classes."""
    settings = {
        "MODEL.DEVICE": str(device),
        "MODEL.WEIGHTS": "",
        "MODEL.PIXEL_STD": [58.0] * 3,
        "MODEL.ROI_HEADS.NUM_CLASSES": CLASSES,
        "MODEL.DETR.NUM_CLASSES": CLASSES,
        "MODEL.DENSE.NUM_CLASSES": CLASSES,
        **overrides,
    }
    return load_config(SHIPPED_CONFIGS / f"{name}.yaml", as_overrides(settings))


@torch.no_grad()
def as_if_trained(model: nn.Module) -> None:
    """Keeps activations near 1, and scatters the attention's samples by about 3 cells."""
    for name, module in model.named_modules():
        if name.endswith("conv3.norm"):  # the last of a bottleneck block
            module.weight.fill_(0.2)
        elif name.endswith("sampling_offsets") and isinstance(module, nn.Linear):
            module.weight.normal_(std=2 / module.in_features**0.5)
