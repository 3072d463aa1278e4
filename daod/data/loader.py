"""Loaders. Their workers only decode, resize and pad."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from detectron2.utils import comm

from ..errors import DaodError, some_of
from ..structures import Batch, Labels, pad_rows, round_up
from .dataset import Dataset
from .origins import origin_row
from .streams import Example, Stream
from .workers import Prefetched

logger = logging.getLogger(__name__)


class BadImages:
    """Names each unreadable training image once, and stops the run when there are too many.

    Args:
        limit: how many different images may be unreadable.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.problems: list[str] = []

    def add(self, problem: str) -> None:
        if problem not in self.problems:
            logger.warning("Skipping %s", problem)
            self.problems.append(problem)
        if len(self.problems) > self.limit:
            raise DaodError(
                f"over DATALOADER.MAX_BAD_IMAGES ({self.limit}) training images cannot be read; "
                f"`daod check` lists them: {some_of(self.problems, 2)}"
            )


class StepBatches(Prefetched):
    """This rank's batch from each stream at each step, all padded to one size.

    Args:
        streams: by name.
        size_divisibility: the padded height and width are multiples of it.
    """

    def __init__(self, cfg: CfgNode, streams: Mapping[str, Stream], size_divisibility: int) -> None:
        self.cfg = cfg
        self.streams = streams
        self.size_divisibility = size_divisibility
        self.rank = comm.get_rank()
        self.ranks = comm.get_world_size()
        # A GPU's kernels skip empty slots, and one width for the whole run lets its steps be replayed.
        self.fixed_slots = cfg.MODEL.DEVICE.startswith("cuda")

    def steps(self, steps: range, bad_images: BadImages) -> Iterator[dict[str, Batch]]:
        for batches, skipped in self.iterate(steps, self.cfg):
            for problem in skipped:
                bad_images.add(problem)
            yield batches

    def load(self, index: int) -> tuple[dict[str, Batch], list[str]]:
        """A step's batches, and why any images were skipped."""
        drawn = {name: stream.examples(index, self.rank, self.ranks) for name, stream in self.streams.items()}
        examples = list(itertools.chain(*drawn.values()))
        sizes = {example.image.shape[:2] for example in examples}
        # Each new shape costs the convolutions a search, so a batch that needs padding anyway is rounded up.
        multiple = math.lcm(self.size_divisibility, 32 if len(sizes) > 1 else 1)
        height, width = (round_up(max(lengths), multiple) for lengths in zip(*sizes, strict=True))
        batches = {name: self._collate(self.streams[name], own, height, width) for name, own in drawn.items()}
        return batches, [problem for example in examples for problem in example.skipped]

    def _collate(self, stream: Stream, examples: list[Example], height: int, width: int) -> Batch:
        pixels = np.zeros((len(examples), height, width, 3), dtype=np.uint8)
        for canvas, example in zip(pixels, examples, strict=True):
            canvas[: example.image.shape[0], : example.image.shape[1]] = example.image
        slots = round_up(max(stream.most_boxes, 1), 8) if self.fixed_slots else 8
        labels = Labels.pad(
            [torch.from_numpy(example.boxes) for example in examples],
            [torch.from_numpy(example.classes) for example in examples],
            slots,
        )
        if examples[0].scores is not None:
            scores = [torch.from_numpy(example.scores).float() for example in examples]
            labels = replace(labels, scores=pad_rows(scores, slots))
        if stream.most_ignored:
            regions = [torch.from_numpy(example.ignored).float() for example in examples]
            labels = replace(
                labels, ignored=pad_rows(regions, stream.most_ignored if self.fixed_slots else 1)
            )
        return Batch(
            images=torch.from_numpy(pixels).permute(0, 3, 1, 2),
            sizes=torch.tensor([example.image.shape[:2] for example in examples]),
            keys=torch.tensor([example.key for example in examples], dtype=torch.int32),
            labels=labels,
            origins=torch.tensor([origin_row(example.origin) for example in examples], dtype=torch.float64),
        )


class TestView:
    """Turns an RGB image [H, W, 3] into a Detectron2 model's input, at the config's test size."""

    def __init__(self, cfg: CfgNode) -> None:
        self.resize = T.ResizeShortestEdge(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
        self.channel_step = -1 if cfg.INPUT.FORMAT == "BGR" else 1

    def __call__(self, image: np.ndarray) -> dict[str, Any]:
        resize = self.resize.get_transform(image)
        if isinstance(resize, T.ResizeTransform):  # a sliver of an image must keep a pixel
            resize.new_h = max(resize.new_h, 1)
            resize.new_w = max(resize.new_w, 1)
        pixels = torch.from_numpy(resize.apply_image(image)[..., :: self.channel_step].copy())
        return {"image": pixels.permute(2, 0, 1), "height": image.shape[0], "width": image.shape[1]}


class _TestBatches(Prefetched):
    def __init__(self, cfg: CfgNode, dataset: Dataset) -> None:
        self.dataset = dataset
        self.view = TestView(cfg)

    def load(self, index: tuple[int, ...]) -> list[dict[str, Any]]:
        return [self.view(self.dataset.pixels(image)) | {"index": image} for image in index]


def build_test_loader(cfg: CfgNode, dataset: Dataset) -> Iterator[list[dict[str, Any]]]:
    """This rank's share of the images, as Detectron2 model inputs with each image's "index".

    A batch holds images of one size: padding would change the detections near the border.
    """
    sizes = dataset.sizes.tolist()
    limit = cfg.TEST.IMS_PER_BATCH
    batches: list[tuple[int, ...]] = []
    for _, group in itertools.groupby(sorted(range(len(dataset)), key=sizes.__getitem__), sizes.__getitem__):
        batches += itertools.batched(group, limit)
    return _TestBatches(cfg, dataset).iterate(batches[comm.get_rank() :: comm.get_world_size()], cfg)
