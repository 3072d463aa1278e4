"""ROIAlign over a feature pyramid, for a fixed number of boxes per image."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import roi_align

from . import native


def pyramid_roi_align(
    maps: Sequence[Tensor],
    scales: Sequence[float],
    boxes: Tensor,
    levels: Tensor,
    bins: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Pool boxes [B, R, 4] from the maps [B, C, H, W] at `levels` [B, R]. Gives [B·R, C, bins, bins]."""
    if boxes.device.type == "cpu" and native.has_kernels("cpu"):
        return _CpuRoiAlign.apply(boxes, levels, scales, (bins, sampling_ratio, int(aligned)), *maps)
    image_index = torch.arange(len(boxes), device=boxes.device)[:, None, None].expand(-1, boxes.shape[1], 1)
    pooled = []
    for level, (features, scale) in enumerate(zip(maps, scales, strict=True)):
        # Boxes of other levels move off the map and pool zeros; picking them out would synchronise.
        own = torch.where((levels == level)[..., None], boxes, -4 / scale)
        rois = torch.cat([image_index, own], -1).flatten(0, 1)
        pooled.append(roi_align(features.float(), rois, bins, scale, sampling_ratio, aligned))
    return sum(pooled[1:], pooled[0])


class _CpuRoiAlign(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, boxes: Tensor, levels: Tensor, scales: Sequence[float], rule: tuple[int, ...], *maps: Tensor
    ) -> Tensor:
        ctx.arguments = (boxes.float().contiguous(), levels.long().contiguous(), scales, rule)
        cells = [features.permute(0, 2, 3, 1).float().contiguous() for features in maps]
        ctx.shapes = [level.shape for level in cells]
        pooled = torch.zeros(levels.numel(), rule[0], rule[0], maps[0].shape[1])
        _CpuRoiAlign.transfer(ctx, cells, pooled, backward=False)
        return pooled.permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        cells = [torch.zeros(shape) for shape in ctx.shapes]
        _CpuRoiAlign.transfer(ctx, cells, gradient.permute(0, 2, 3, 1).contiguous(), backward=True)
        return None, None, None, None, *(level.permute(0, 3, 1, 2) for level in cells)

    @staticmethod
    def transfer(ctx: Any, cells: list[Tensor], pooled: Tensor, backward: bool) -> None:
        boxes, levels, scales, rule = ctx.arguments
        for level, (features, scale) in enumerate(zip(cells, scales, strict=True)):
            tensors, sizes = (features, boxes, levels, pooled), (*levels.shape, *features.shape[1:])
            native.call_cpu("roi_align", *tensors, level, *sizes, *rule, float(scale), backward)
