"""Loaders. Workers only decode, resize and pad; what they give depends on (seed, step, slot) alone."""

import functools
import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from detectron2.data.detection_utils import build_augmentation
from detectron2.utils import comm
from torch import Tensor

from ..errors import DaodError, some_of
from ..structures import Batch, Labels, round_up
from .dataset import Dataset
from .workers import Prefetched

logger = logging.getLogger(__name__)

_MAX_ATTEMPTS = 100


@dataclass(frozen=True)
class _Example:
    image: np.ndarray
    boxes: Tensor
    classes: Tensor
    key: int
    skipped: list[str]  # why the images that it stands in for could not be read


class BadImages:
    """Names each unreadable training image once, and stops the run when there are too many."""

    def __init__(self, limit: int) -> None:
        self.limit, self.problems = limit, list[str]()

    def add(self, problem: str) -> None:
        if problem not in self.problems:
            logger.warning("Skipping %s", problem)
            self.problems.append(problem)
        if len(self.problems) > self.limit:
            raise DaodError(
                f"over DATALOADER.MAX_BAD_IMAGES ({self.limit}) training images cannot be read; "
                f"`daod check` lists them: {some_of(self.problems, 2)}"
            )


def _training_geometry(cfg: CfgNode) -> T.Augmentation:
    """An optional crop, then Detectron2's resizing and flip."""
    crop, steps = cfg.INPUT.CROP, build_augmentation(cfg, is_train=True)
    if crop.ENABLED:
        resize = [T.ResizeShortestEdge(crop.MIN_SIZES, sample_style="choice")] if crop.MIN_SIZES else []
        steps.insert(
            0, T.RandomApply(T.AugmentationList([*resize, T.RandomCrop(crop.TYPE, crop.SIZE)]), crop.PROB)
        )
    return T.AugmentationList(steps)


@functools.lru_cache(maxsize=4)
def _permutation(seed: tuple[int, ...], length: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(length)


class _Stream:
    """One domain's images, in a new order each epoch."""

    def __init__(
        self, datasets: Sequence[Dataset], batch: int, seed: tuple[int, int], skip_empty: bool
    ) -> None:
        self.datasets, self.batch, self.seed = datasets, batch, seed
        usable = [np.unique(d.box_images[~d.crowd]) if skip_empty else np.arange(len(d)) for d in datasets]
        self.members = np.array([(number, image) for number, images in enumerate(usable) for image in images])

    def examples(self, step: int, rank: int, ranks: int, geometry: T.Augmentation) -> list[_Example]:
        share = self.batch // ranks
        first = step * self.batch + rank * share
        return [self._example(position, geometry) for position in range(first, first + share)]

    def _example(self, position: int, geometry: T.Augmentation) -> _Example:
        epoch, offset = divmod(position, len(self.members))
        order, skipped = _permutation((*self.seed, 0, epoch), len(self.members)), []
        for attempt in range(min(len(order), _MAX_ATTEMPTS)):
            number, image = self.members[order[(offset + attempt) % len(order)]]
            dataset = self.datasets[number]
            try:
                pixels = dataset.pixels(image)
                break
            except DaodError as error:
                skipped.append(str(error))
        else:
            raise DaodError(f"{len(skipped)} training images in a row cannot be read: {some_of(skipped, 2)}")
        rows = dataset.box_rows(image)
        np.random.seed([*self.seed, 1, position])  # Detectron2's transforms use NumPy's global generator
        view = T.AugInput(pixels, boxes=dataset.boxes[rows].copy())
        geometry(view)
        boxes = np.clip(view.boxes, 0, view.image.shape[1::-1] * 2)
        kept = (boxes[:, 2:] - boxes[:, :2] > 1e-2).all(1) & ~dataset.crowd[rows]
        classes = torch.from_numpy(dataset.box_classes[rows][kept])
        return _Example(view.image, torch.from_numpy(boxes[kept]), classes, np.random.randint(2**31), skipped)


def _collate(examples: list[_Example], height: int, width: int, label_slots: int) -> Batch:
    pixels = np.zeros((len(examples), height, width, 3), dtype=np.uint8)
    for canvas, example in zip(pixels, examples, strict=True):
        canvas[: example.image.shape[0], : example.image.shape[1]] = example.image
    return Batch(
        images=torch.from_numpy(pixels).permute(0, 3, 1, 2),
        sizes=torch.tensor([example.image.shape[:2] for example in examples]),
        keys=torch.tensor([example.key for example in examples], dtype=torch.int32),
        labels=Labels.pad(
            [example.boxes for example in examples], [example.classes for example in examples], label_slots
        ),
    )


class PairedBatches(Prefetched):
    """This rank's source and target batch of each step, padded to one size."""

    def __init__(
        self,
        cfg: CfgNode,
        source: Sequence[Dataset],
        target: Sequence[Dataset],
        size_divisibility: int,
    ) -> None:
        """With an empty `target`, each step's list holds the source batch alone."""
        solver, skip_empty = cfg.SOLVER, cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS
        self.streams = [_Stream(source, solver.IMS_PER_BATCH, (cfg.SEED, 0), skip_empty)]
        if target:
            batch = solver.TARGET_IMS_PER_BATCH or solver.IMS_PER_BATCH
            self.streams.append(_Stream(target, batch, (cfg.SEED, 1), skip_empty=False))
        self.geometry, self.size_divisibility = _training_geometry(cfg), size_divisibility
        self.rank, self.ranks = comm.get_rank(), comm.get_world_size()
        # A GPU's kernels skip empty slots, and one width for the whole run lets its steps be replayed.
        fullest = max(int(np.bincount(dataset.box_images).max(initial=1)) for dataset in source)
        self.label_slots = round_up(fullest, 8) if cfg.MODEL.DEVICE.startswith("cuda") else 8

    def steps(self, steps: range, cfg: CfgNode, bad_images: BadImages) -> Iterator[list[Batch]]:
        """An unreadable image gives its place to the next one of its epoch."""
        for batches, skipped in self.iterate(steps, cfg):
            for problem in skipped:
                bad_images.add(problem)
            yield batches

    def load(self, index: int) -> tuple[list[Batch], list[str]]:
        sides = [stream.examples(index, self.rank, self.ranks, self.geometry) for stream in self.streams]
        sizes = {example.image.shape[:2] for examples in sides for example in examples}
        # Each new shape costs the convolutions a search, so a batch that needs padding anyway is rounded up.
        multiple = math.lcm(self.size_divisibility, 32 if len(sizes) > 1 else 1)
        height, width = (round_up(max(lengths), multiple) for lengths in zip(*sizes, strict=True))
        skipped = [problem for examples in sides for example in examples for problem in example.skipped]
        return [_collate(examples, height, width, self.label_slots) for examples in sides], skipped


class TestView:
    """Turns an RGB image into a Detectron2 model's input."""

    def __init__(self, cfg: CfgNode) -> None:
        self.resize = T.ResizeShortestEdge(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
        self.channel_step = -1 if cfg.INPUT.FORMAT == "BGR" else 1

    def __call__(self, image: np.ndarray) -> dict[str, Any]:
        resize = self.resize.get_transform(image)
        if isinstance(resize, T.ResizeTransform):  # a sliver of an image must keep a pixel
            resize.new_h, resize.new_w = max(resize.new_h, 1), max(resize.new_w, 1)
        pixels = torch.from_numpy(resize.apply_image(image)[..., :: self.channel_step].copy())
        return {"image": pixels.permute(2, 0, 1), "height": image.shape[0], "width": image.shape[1]}


class _TestBatches(Prefetched):
    def __init__(self, cfg: CfgNode, dataset: Dataset) -> None:
        self.dataset, self.view = dataset, TestView(cfg)

    def load(self, index: list[int]) -> list[dict[str, Any]]:
        return [self.view(self.dataset.pixels(image)) | {"index": image} for image in index]


def build_test_loader(cfg: CfgNode, dataset: Dataset) -> Iterator[list[dict[str, Any]]]:
    """This rank's share of the images, as Detectron2 model inputs with each image's "index".

    A batch holds images of one size: padding would change the detections near the border.
    """
    sizes, batches, limit = dataset.sizes.tolist(), [], cfg.TEST.IMS_PER_BATCH
    for _, group in itertools.groupby(sorted(range(len(dataset)), key=sizes.__getitem__), sizes.__getitem__):
        images = list(group)
        batches += [images[start : start + limit] for start in range(0, len(images), limit)]
    return _TestBatches(cfg, dataset).iterate(batches[comm.get_rank() :: comm.get_world_size()], cfg)
