"""Boxes from Cityscapes' instance images."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ...errors import DaodError
from ..dataset import Dataset, DatasetBuilder
from ..images import opened
from .parallel import parse_all

LABEL_SUFFIX = "_gtFine_instanceIds.png"
LABEL_IDS = {
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}


def scene(file: str) -> str:
    """City, sequence and frame: what an image, its foggy versions and its labels share."""
    return file.rpartition("/")[2].partition("_leftImg8bit")[0].partition("_gtFine")[0]


def _instances(file: str) -> tuple[tuple[int, ...], list[tuple[str, tuple[int, ...]]]]:
    """The image's size, and the box around each instance's visible pixels.

    An instance's value is its label id times 1000 plus a number. Groups, with a bare label id, are dropped.
    """
    with opened(file) as image:
        if not image.mode.startswith("I"):
            raise DaodError(f"{file}: an instance image must have 16 bits; this one has lost its ids")
        ids = np.asarray(image).astype(np.uint16)
    return ids.shape, [
        (LABEL_IDS[value // 1000], (extent[1].start, extent[0].start, extent[1].stop, extent[0].stop))
        for value, extent in enumerate(ndimage.find_objects(ids), 1)
        if extent and value // 1000 in LABEL_IDS
    ]


def read_cityscapes(name: str, images: Sequence[str], label_files: Sequence[str]) -> Dataset:
    builder = DatasetBuilder(name, "Cityscapes")
    classes = {class_name: builder.add_class(class_name, number) for number, class_name in LABEL_IDS.items()}
    scenes = {scene(file): result for file, result in parse_all(_instances, label_files, per_task=4)}
    for file in images:
        result = scenes.get(scene(file), DaodError(f"{scene(file)}{LABEL_SUFFIX} is missing"))
        if isinstance(result, DaodError):
            builder.report(file, str(result))
            continue
        image = builder.add_image(file, result[0][0], result[0][1])
        for class_name, corners in result[1]:
            builder.add_box(image, classes[class_name], corners)
    return builder.build()
