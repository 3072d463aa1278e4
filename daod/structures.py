"""Padded batches: the form in which images and boxes travel from the loader to the losses."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

_REGIONS_AT_ONCE = 8  # bounds the memory: an image has hundreds of thousands of anchors


@dataclass(frozen=True)
class Rows:
    """Tensors that share a first dimension: one row per image."""

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        changed: dict[str, Any] = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Rows):
                changed[field.name] = value.map(function)
            elif isinstance(value, Tensor):
                changed[field.name] = function(value)
        return replace(self, **changed)

    def tensors(self) -> Iterator[Tensor]:
        for value in vars(self).values():
            if isinstance(value, Rows):
                yield from value.tensors()
            elif isinstance(value, Tensor):
                yield value

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: slice) -> Self:
        return self.map(lambda tensor: tensor[rows])

    def to(self, device: torch.device) -> Self:
        return self.map(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> Self:
        return self.map(Tensor.pin_memory)

    def chunks(self, count: int) -> list[Self]:
        size = len(self) // count
        return [self[index * size : (index + 1) * size] for index in range(count)]


def _reading_is_free(tensor: Tensor) -> bool:
    """On a CPU, where it is the work on empty slots that costs."""
    return tensor.device.type == "cpu" and not torch.compiler.is_exporting()


def _widened(tensor: Tensor, slots: int) -> Tensor:
    """[B, slots, ...] from [B, N, ...], with zeros in the new slots."""
    trailing = (0, 0) * (tensor.dim() - 2)
    return F.pad(tensor, (*trailing, 0, slots - tensor.shape[1]))


def _joined(parts: Sequence[Tensor]) -> Tensor:
    slots = max(part.shape[1] for part in parts)
    return torch.cat([_widened(part, slots) for part in parts])


def pad_rows(rows: Sequence[Tensor], multiple: int) -> Tensor:
    """[B, N, ...] from each image's [n, ...]. N is a positive multiple of `multiple`, so few shapes occur."""
    slots = round_up(max(*map(len, rows), 1), multiple)
    return torch.cat([_widened(own[None], slots) for own in rows])


@dataclass(frozen=True)
class Labels(Rows):
    """Ground truth, pseudo labels or detections. Only slots marked `valid` mean anything.

    Attributes:
        boxes: [B, N, 4]: x0, y0, x1, y1 in the pixels of the batch.
        classes: [B, N] int64.
        valid: [B, N] bool.
        scores: [B, N]. A detector's losses weigh each label by its score; None stands for 1.
        ignored: [B, R, 4]: regions, such as crowds, that are not taught as background. Unused slots are 0.
    """

    boxes: Tensor
    classes: Tensor
    valid: Tensor
    scores: Tensor | None = None
    ignored: Tensor | None = None

    @staticmethod
    def pad(boxes: Sequence[Tensor], classes: Sequence[Tensor], multiple: int = 8) -> Labels:
        """From each image's boxes [n, 4] and classes [n]."""
        return Labels(
            pad_rows([own.float() for own in boxes], multiple),
            pad_rows([own.long() for own in classes], multiple),
            pad_rows([torch.ones_like(own, dtype=torch.bool) for own in classes], multiple),
        )

    @staticmethod
    def empty(images: int, device: torch.device) -> Labels:
        classes = torch.zeros(images, 1, dtype=torch.int64, device=device)
        return Labels(torch.zeros(images, 1, 4, device=device), classes, classes.bool())

    @staticmethod
    def cat(parts: Sequence[Labels]) -> Labels:
        """Stack the images of several batches."""
        scores = ignored = None
        if any(part.scores is not None for part in parts):
            scores = _joined([part.weights for part in parts])
        if any(part.ignored is not None for part in parts):
            ignored = _joined([part.boxes[:, :0] if part.ignored is None else part.ignored for part in parts])
        return Labels(
            _joined([part.boxes for part in parts]),
            _joined([part.classes for part in parts]),
            _joined([part.valid for part in parts]),
            scores,
            ignored,
        )

    @property
    def weights(self) -> Tensor:
        """[B, N]: how much each label counts in a loss."""
        return self.valid.float() if self.scores is None else self.scores * self.valid

    def hardened(self) -> Labels:
        """With every label counting in full, whatever its score."""
        return Labels(self.boxes, self.classes, self.valid, ignored=self.ignored)

    def keep(self, wanted: Tensor) -> Labels:
        """Only the slots where `wanted` [B, N] holds."""
        kept = replace(self, valid=self.valid & wanted)
        if not _reading_is_free(wanted):
            return kept
        used = kept.valid.any(0).nonzero()
        slots = int(used.max()) + 1 if len(used) else 1
        return replace(kept.map(lambda tensor: tensor[:, :slots]), ignored=self.ignored)

    def ignoring(self, doubtful: Tensor) -> Labels:
        """With the labels where `doubtful` [B, N] holds turned into regions to ignore."""
        regions = self.boxes * (self.valid & doubtful)[..., None]
        if self.ignored is not None:
            regions = torch.cat([self.ignored, regions], 1)
        return replace(self.keep(~doubtful), ignored=regions)

    def ignores(self, boxes: Tensor) -> Tensor:
        """[B, A] bool: which of the `boxes`, [A, 4] or [B, A, 4], lie over half inside a region to ignore."""
        covered = self.valid.new_zeros(len(self), boxes.shape[-2])
        if self.ignored is None:
            return covered
        low = boxes[..., None, :2]
        high = boxes[..., None, 2:]
        half_area = (high - low).prod(-1) / 2
        for regions in self.ignored[:, None].split(_REGIONS_AT_ONCE, 2):
            common = (high.minimum(regions[..., 2:]) - low.maximum(regions[..., :2])).clamp(min=0)
            covered |= (common.prod(-1) > half_area).any(-1)
        return covered


@dataclass(frozen=True)
class Batch(Rows):
    """Images of one stream, padded at the right and bottom.

    Attributes:
        images: [B, 3, H, W] uint8 RGB: the weak view (resized, cropped and flipped).
        sizes: [B, 2] int64: height and width without the padding.
        keys: [B] int32: seeds for `daod.layers.keyed_uniform`.
        labels: the ground truth. The target has pseudo labels, or none.
        strong: like `images`, after photometric augmentation.
        mean_boxes: [B]: boxes per image over the whole step. A loss that is divided by the number of boxes
            uses it, so that accumulation and the number of ranks don't change the gradient.
        origins: [B, 5]: the number of each view's file, or -1, and its `Origin.frame`.
    """

    images: Tensor
    sizes: Tensor
    keys: Tensor
    labels: Labels
    strong: Tensor | None = None
    mean_boxes: Tensor | None = None
    origins: Tensor | None = None

    @staticmethod
    def cat(parts: Sequence[Batch]) -> Batch:
        """Batches of one padded size as one, whose `mean_boxes` is the mean over all of them."""
        mean_boxes = torch.cat([part.mean_boxes for part in parts if part.mean_boxes is not None])
        has_strong = any(part.strong is not None for part in parts)
        return Batch(
            torch.cat([part.images for part in parts]),
            torch.cat([part.sizes for part in parts]),
            torch.cat([part.keys for part in parts]),
            Labels.cat([part.labels for part in parts]),
            torch.cat([part.student_view for part in parts]) if has_strong else None,
            mean_boxes.mean().expand_as(mean_boxes),
        )

    @property
    def student_view(self) -> Tensor:
        return self.images if self.strong is None else self.strong


def inside(sizes: Tensor, height: int, width: int, starts: Tensor | None = None) -> Tensor:
    """[B, 1, H, W] bool: the pixels that are not padding, for image `sizes` [B, 2]; from `starts` on."""
    spans = []
    for axis, length in enumerate((height, width)):
        at = torch.arange(length, device=sizes.device)
        before = at < sizes[:, axis, None]
        spans.append(before if starts is None else before & (at >= starts[:, axis, None]))
    return spans[0][:, None, :, None] & spans[1][:, None, None, :]


def masked_mean(values: Tensor, valid: Tensor, least: int = 1) -> Tensor:
    """[B]: each image's mean of `values` [B, S] over its valid slots, or 0 if it has none.

    The sum is divided by `least` if there are fewer, so that one stray term does not weigh as a full image.
    """
    return (values * valid).sum(1) / valid.sum(1).clamp(min=least)


def round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple
