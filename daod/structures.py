"""Padded batches: the form in which images and boxes travel from the loader to the losses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

RowsT = TypeVar("RowsT", bound="Rows")


@dataclass(frozen=True)
class Rows:
    """Tensors that share a first dimension: one row per image."""

    def map(self: RowsT, function: Callable[[Tensor], Tensor]) -> RowsT:
        changed: dict[str, Any] = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Rows | Tensor):
                changed[field.name] = value.map(function) if isinstance(value, Rows) else function(value)
        return replace(self, **changed)

    def tensors(self) -> Iterator[Tensor]:
        for value in vars(self).values():
            yield from value.tensors() if isinstance(value, Rows) else [value] * isinstance(value, Tensor)

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self: RowsT, rows: slice) -> RowsT:
        return self.map(lambda tensor: tensor[rows])

    def to(self: RowsT, device: torch.device) -> RowsT:
        return self.map(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self: RowsT) -> RowsT:
        return self.map(Tensor.pin_memory)

    def chunks(self: RowsT, count: int) -> list[RowsT]:
        size = len(self) // count
        return [self[index * size : (index + 1) * size] for index in range(count)]


def _reading_is_free(tensor: Tensor) -> bool:
    """On a CPU, where it is the work on empty slots that costs."""
    return tensor.device.type == "cpu" and not torch.compiler.is_exporting()


@dataclass(frozen=True)
class Labels(Rows):
    """Ground truth, pseudo labels or detections. Only slots marked `valid` mean anything."""

    boxes: Tensor  # [B, N, 4]: x0, y0, x1, y1 in the pixels of the batch
    classes: Tensor  # [B, N] int64
    valid: Tensor  # [B, N] bool
    scores: Tensor | None = None  # [B, N]

    @staticmethod
    def pad(boxes: Sequence[Tensor], classes: Sequence[Tensor], multiple: int = 8) -> Labels:
        """From each image's boxes [n, 4] and classes [n]. Few distinct widths keep shapes stable."""
        counts = torch.tensor([len(image_classes) for image_classes in classes])
        width = round_up(max(int(counts.max()), 1), multiple)
        return Labels(
            torch.stack([F.pad(rows.float(), (0, 0, 0, width - len(rows))) for rows in boxes]),
            torch.stack([F.pad(rows.long(), (0, width - len(rows))) for rows in classes]),
            torch.arange(width) < counts[:, None],
        )

    @staticmethod
    def empty(images: int, device: torch.device) -> Labels:
        classes = torch.zeros(images, 1, dtype=torch.int64, device=device)
        return Labels(torch.zeros(images, 1, 4, device=device), classes, classes.bool())

    @staticmethod
    def cat(parts: Sequence[Labels]) -> Labels:
        """Stack the images of several batches, without their scores."""
        width = max(part.valid.shape[1] for part in parts)
        missing = [(part, width - part.valid.shape[1]) for part in parts]
        return Labels(
            torch.cat([F.pad(part.boxes, (0, 0, 0, extra)) for part, extra in missing]),
            torch.cat([F.pad(part.classes, (0, extra)) for part, extra in missing]),
            torch.cat([F.pad(part.valid, (0, extra)) for part, extra in missing]),
        )

    def keep(self, wanted: Tensor) -> Labels:
        """Only the slots where `wanted` [B, N] holds."""
        kept = replace(self, valid=self.valid & wanted)
        if not _reading_is_free(wanted):
            return kept
        width = max(int((kept.valid.any(0) * torch.arange(1, wanted.shape[1] + 1)).max()), 1)
        return kept.map(lambda tensor: tensor[:, :width])


@dataclass(frozen=True)
class Batch(Rows):
    """Images of one domain, padded at the right and bottom."""

    images: Tensor  # [B, 3, H, W] uint8 RGB: the weak view (resized, cropped and flipped)
    sizes: Tensor  # [B, 2] int64: height and width without the padding
    keys: Tensor  # [B] int32: seeds for daod.layers.keyed_uniform
    labels: Labels  # ground truth on the source; on the target pseudo labels, or none
    strong: Tensor | None = None  # like `images`, after photometric augmentation
    # [B]: boxes per image over the whole step. A loss that is divided by the number of boxes uses
    # it, so that accumulation and the number of ranks don't change the gradient.
    mean_boxes: Tensor | None = None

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


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """[B]: each image's mean of `values` [B, S] over its valid slots, or 0 if it has none."""
    return (values * valid).sum(1) / valid.sum(1).clamp(min=1)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
