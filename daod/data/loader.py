"""Loaders. Workers only decode, resize and pad; what they give depends on (seed, step, slot) alone."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from detectron2.data.detection_utils import build_augmentation
from detectron2.utils import comm
from torch import Tensor
from torch.utils.data import DataLoader

from ..errors import DaodError
from ..structures import Batch, Labels, round_up
from .dataset import Dataset


@dataclass(frozen=True)
class _Example:
    image: np.ndarray
    boxes: Tensor
    classes: Tensor
    key: int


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
        number, image = self.members[_permutation((*self.seed, 0, epoch), len(self.members))[offset]]
        dataset = self.datasets[number]
        rows = dataset.box_rows(image)
        np.random.seed([*self.seed, 1, position])  # Detectron2's transforms use NumPy's global generator
        view = T.AugInput(dataset.pixels(image), boxes=dataset.boxes[rows].copy())
        geometry(view)
        boxes = np.clip(view.boxes, 0, view.image.shape[1::-1] * 2)
        kept = (boxes[:, 2:] - boxes[:, :2] > 1e-2).all(1) & ~dataset.crowd[rows]
        classes = torch.from_numpy(dataset.box_classes[rows][kept])
        return _Example(view.image, torch.from_numpy(boxes[kept]), classes, np.random.randint(2**31))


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


class _Prefetched(torch.utils.data.Dataset):
    """Loads items in worker processes."""

    def load(self, index: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        try:
            return self.load(index)
        except DaodError as error:  # raised in a worker, it would arrive wrapped in a traceback
            return error

    def iterate(self, indices: Sequence[Any], cfg: CfgNode) -> Iterator[Any]:
        for item in DataLoader(
            self,
            batch_size=None,
            sampler=indices,
            num_workers=min(cfg.DATALOADER.NUM_WORKERS, len(indices)),
            collate_fn=_unchanged,
            pin_memory=cfg.MODEL.DEVICE.startswith("cuda"),
            generator=torch.Generator(),  # leaves the global one alone
        ):
            if isinstance(item, DaodError):
                raise item
            yield item


def _unchanged(item: Any) -> Any:
    return item


class PairedBatches(_Prefetched):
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

    def load(self, index: int) -> list[Batch]:
        sides = [stream.examples(index, self.rank, self.ranks, self.geometry) for stream in self.streams]
        sizes = {example.image.shape[:2] for examples in sides for example in examples}
        # Each new shape costs the convolutions a search, so a batch that needs padding anyway is rounded up.
        multiple = math.lcm(self.size_divisibility, 32 if len(sizes) > 1 else 1)
        height, width = (round_up(max(lengths), multiple) for lengths in zip(*sizes, strict=True))
        return [_collate(examples, height, width, self.label_slots) for examples in sides]


class _TestBatches(_Prefetched):
    def __init__(self, cfg: CfgNode, dataset: Dataset) -> None:
        self.dataset = replace(dataset, problems=[])
        self.resize = T.AugmentationList(build_augmentation(cfg, is_train=False))
        self.channel_step = -1 if cfg.INPUT.FORMAT == "BGR" else 1

    def load(self, index: list[int]) -> list[dict[str, Any]]:
        inputs = []
        for image in index:
            view = T.AugInput(self.dataset.pixels(image))
            height, width = view.image.shape[:2]
            self.resize(view)
            pixels = torch.from_numpy(view.image[..., :: self.channel_step].copy()).permute(2, 0, 1)
            inputs.append({"image": pixels, "height": height, "width": width, "index": image})
        return inputs


def build_test_loader(cfg: CfgNode, dataset: Dataset) -> Iterator[list[dict[str, Any]]]:
    """This rank's share of the images, as Detectron2 model inputs with each image's "index".

    A batch holds images of one size: padding would change the detections near the border.
    """
    sizes, batches, limit = dataset.sizes.tolist(), [], cfg.TEST.IMS_PER_BATCH
    for _, group in itertools.groupby(sorted(range(len(dataset)), key=sizes.__getitem__), sizes.__getitem__):
        images = list(group)
        batches += [images[start : start + limit] for start in range(0, len(images), limit)]
    return _TestBatches(cfg, dataset).iterate(batches[comm.get_rank() :: comm.get_world_size()], cfg)
