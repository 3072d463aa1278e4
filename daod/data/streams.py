"""Named streams of training images. What a stream gives depends on (seed, step, slot) alone."""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from detectron2.data.detection_utils import build_augmentation

from ..errors import DaodError, some_of
from .cropping import CropAroundObjects
from .dataset import Dataset
from .origins import Origin

SOURCE = "source"
TARGET = "target"
LABELLED_TARGET = "labelled_target"
_STREAM_NUMBERS = {SOURCE: 0, TARGET: 1}
MAX_ATTEMPTS = 100


@dataclass(frozen=True)
class Example:
    """One resized, cropped and flipped image.

    Attributes:
        image: [H, W, 3] uint8 RGB.
        boxes, classes: [n, 4] and [n].
        ignored: [r, 4]: crowds and other regions that are not trained on.
        key: the seed of its draws on the device.
        skipped: why the images that it stands in for could not be read.
        origin: of a view that does not recur.
        scores: [n], of labels that a model gave.
    """

    image: np.ndarray
    boxes: np.ndarray
    classes: np.ndarray
    ignored: np.ndarray
    key: int
    skipped: list[str]
    origin: Origin | None = None
    scores: np.ndarray | None = None


def augmentation_settings(cfg: CfgNode, stream: str) -> CfgNode:
    """Streams beyond the source take the target's settings."""
    return cfg.INPUT.SOURCE_AUG if stream == SOURCE else cfg.INPUT.TARGET_AUG


def batch_size(cfg: CfgNode, stream: str) -> int:
    if stream == SOURCE:
        return cfg.SOLVER.IMS_PER_BATCH
    return cfg.SOLVER.TARGET_IMS_PER_BATCH or cfg.SOLVER.IMS_PER_BATCH


def _training_geometry(cfg: CfgNode) -> T.Augmentation:
    """An optional crop, then Detectron2's resizing and flip."""
    crop = cfg.INPUT.CROP
    steps = build_augmentation(cfg, is_train=True)
    if crop.ENABLED:
        resize = [T.ResizeShortestEdge(crop.MIN_SIZES, sample_style="choice")] if crop.MIN_SIZES else []
        around_objects = crop.TYPE == "around_objects"
        window = CropAroundObjects(crop.SIZE) if around_objects else T.RandomCrop(crop.TYPE, crop.SIZE)
        steps.insert(0, T.RandomApply(T.AugmentationList([*resize, window]), crop.PROB))
    return T.AugmentationList(steps)


@functools.lru_cache(maxsize=8)
def shuffled(seed: tuple[int, ...], length: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(length)


class Stream:
    """The images of some datasets, in a new order each epoch.

    Args:
        name: "source", "target", or a name in DATASETS.STREAMS.

    Attributes:
        batch_size: over all ranks.
        most_boxes, most_ignored: the largest numbers of boxes and of regions to ignore in one image.
    """

    def __init__(self, cfg: CfgNode, name: str, datasets: Sequence[Dataset]) -> None:
        self.datasets = datasets
        self.batch_size = batch_size(cfg, name)
        self.seed = cfg.SEED, _STREAM_NUMBERS.get(name, zlib.crc32(name.encode()))
        self.geometry = _training_geometry(cfg)
        self.most_boxes = max(int(np.bincount(d.box_images[~d.crowd]).max(initial=0)) for d in datasets)
        self.most_ignored = max(int(np.bincount(d.box_images[d.crowd]).max(initial=0)) for d in datasets)
        skip_empty = cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS and name == SOURCE
        usable = [np.unique(d.box_images[~d.crowd]) if skip_empty else np.arange(len(d)) for d in datasets]
        self.members = np.array([(number, image) for number, images in enumerate(usable) for image in images])

    def examples(self, step: int, rank: int, ranks: int) -> list[Example]:
        """A rank's share of a step's batch."""
        share = self.batch_size // ranks
        first = step * self.batch_size + rank * share
        return [self.example(position) for position in range(first, first + share)]

    def example(self, position: int) -> Example:
        dataset, image, pixels, skipped = self.read(position)
        rows = dataset.box_rows(image)
        np.random.seed([*self.seed, 1, position])  # Detectron2's transforms use NumPy's global generator
        view = T.AugInput(pixels, boxes=dataset.boxes[rows].copy())
        self.geometry(view)
        height, width = view.image.shape[:2]
        boxes = np.clip(view.boxes, 0, [width, height, width, height])
        visible = (boxes[:, 2:] - boxes[:, :2] > 1e-2).all(1)
        objects = visible & ~dataset.crowd[rows]
        classes = dataset.box_classes[rows][objects]
        ignored = boxes[visible & dataset.crowd[rows]]
        scores = None if dataset.scores is None else dataset.scores[rows][objects]
        key = np.random.randint(2**31)
        return Example(view.image, boxes[objects], classes, ignored, key, skipped, scores=scores)

    def read(self, position: int) -> tuple[Dataset, int, np.ndarray, list[str]]:
        """The image at a position. An unreadable one gives its place to the next of its epoch.

        Returns:
            Its dataset, its index there, its pixels, and why any images before it were skipped.
        """
        epoch, offset = divmod(position, len(self.members))
        order = shuffled((*self.seed, 0, epoch), len(self.members))
        skipped: list[str] = []
        for attempt in range(min(len(order), MAX_ATTEMPTS)):
            number, image = self.members[order[(offset + attempt) % len(order)]]
            dataset = self.datasets[number]
            try:
                return dataset, image, dataset.pixels(image), skipped
            except DaodError as error:
                skipped.append(str(error))
        raise DaodError(f"{len(skipped)} training images in a row cannot be read: {some_of(skipped, 2)}")
