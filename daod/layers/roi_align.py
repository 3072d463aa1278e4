"""ROIAlign over a feature pyramid, for a fixed number of boxes per image."""

from collections.abc import Sequence
from dataclasses import dataclass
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
    if native.has_kernels(boxes.device.type) and not torch.compiler.is_exporting():
        rule = bins, sampling_ratio, int(aligned)
        rois = _Rois(native.packed_boxes(boxes), levels.long().contiguous(), scales, rule)
        return _RoiAlign.apply(rois, *maps)
    image_index = torch.arange(len(boxes), device=boxes.device)[:, None, None].expand(-1, boxes.shape[1], 1)
    rows = torch.cat([image_index, boxes], -1).flatten(0, 1)
    levels, pooled = levels.flatten(), []
    for level, (features, scale) in enumerate(zip(maps, scales, strict=True)):
        own = rows[(levels == level).nonzero()[:, 0]]
        pooled.append(roi_align(features.float(), own, bins, scale, sampling_ratio, aligned))
    by_level = (levels * levels.shape[0] + torch.arange(levels.shape[0], device=levels.device)).argsort()
    return torch.cat(pooled)[by_level.argsort()]


@dataclass(frozen=True)
class _Rois:
    boxes: Tensor
    levels: Tensor
    scales: Sequence[float]
    rule: tuple[int, int, int]  # bins, sampling ratio, aligned

    def transfer(self, cells: list[Tensor], pooled: Tensor, backward: bool) -> None:
        """From the channels-last maps to the bins, or back."""
        tensors = self.boxes, self.levels, pooled
        if native.takes_cuda_kernel(pooled):
            table = torch.tensor([[level.data_ptr(), *level.shape[1:3]] for level in cells], device="cpu")
            scales = torch.tensor(self.scales, dtype=torch.float32, device="cpu")
            sizes = len(cells), *self.levels.shape, pooled.shape[3], *self.rule
            kind = native.CUDA_TYPES.index(pooled.dtype)
            native.call_cuda(
                "pyramid_roi_align", pooled.device, table, scales, *tensors, *sizes, backward, kind
            )
            return
        for level, (features, scale) in enumerate(zip(cells, self.scales, strict=True)):
            sizes = *self.levels.shape, *features.shape[1:], *self.rule
            native.call_cpu("roi_align", features, *tensors, level, *sizes, float(scale), backward)


class _RoiAlign(torch.autograd.Function):
    """Gradients are summed in fp32."""

    @staticmethod
    def forward(ctx: Any, rois: _Rois, *maps: Tensor) -> Tensor:
        dtype = maps[0].dtype if native.takes_cuda_kernel(maps[0]) else torch.float32
        cells = [features.permute(0, 2, 3, 1).to(dtype).contiguous() for features in maps]
        ctx.rois, ctx.shapes, bins = rois, [level.shape for level in cells], rois.rule[0]
        new = cells[0].new_empty if cells[0].is_cuda else cells[0].new_zeros  # the CPU's kernel adds
        pooled = new(rois.levels.numel(), bins, bins, maps[0].shape[1])
        rois.transfer(cells, pooled, backward=False)
        return pooled.permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        cells = [gradient.new_zeros(shape, dtype=torch.float32) for shape in ctx.shapes]
        ctx.rois.transfer(cells, gradient.permute(0, 2, 3, 1).contiguous(), backward=True)
        return None, *(level.permute(0, 3, 1, 2) for level in cells)
