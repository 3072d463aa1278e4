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
    if native.has_kernels(boxes.device.type) and not torch.compiler.is_exporting():
        return _RoiAlign.apply(boxes, levels, scales, (bins, sampling_ratio, int(aligned)), *maps)
    image_index = torch.arange(len(boxes), device=boxes.device)[:, None, None].expand(-1, boxes.shape[1], 1)
    rois = torch.cat([image_index, boxes], -1).flatten(0, 1)
    levels, pooled = levels.flatten(), []
    for level, (features, scale) in enumerate(zip(maps, scales, strict=True)):
        own = rois[(levels == level).nonzero()[:, 0]]
        pooled.append(roi_align(features.float(), own, bins, scale, sampling_ratio, aligned))
    by_level = (levels * levels.shape[0] + torch.arange(levels.shape[0], device=levels.device)).argsort()
    return torch.cat(pooled)[by_level.argsort()]


class _RoiAlign(torch.autograd.Function):
    """The kernels work on channels-last tensors. Gradients are summed in fp32."""

    @staticmethod
    def forward(
        ctx: Any, boxes: Tensor, levels: Tensor, scales: Sequence[float], rule: tuple[int, ...], *maps: Tensor
    ) -> Tensor:
        ctx.arguments = (native.packed_boxes(boxes), levels.long().contiguous(), scales, rule)
        on_gpu = native.takes_cuda_kernel(boxes)
        dtype = maps[0].dtype if native.takes_cuda_kernel(maps[0]) else torch.float32
        cells = [features.permute(0, 2, 3, 1).to(dtype).contiguous() for features in maps]
        ctx.shapes, ctx.transfer = [level.shape for level in cells], _on_gpu if on_gpu else _on_cpu
        new = cells[0].new_empty if on_gpu else cells[0].new_zeros
        pooled = new(levels.numel(), rule[0], rule[0], maps[0].shape[1])
        ctx.transfer(*ctx.arguments, cells, pooled, backward=False)
        return pooled.permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        cells = [gradient.new_zeros(shape, dtype=torch.float32) for shape in ctx.shapes]
        ctx.transfer(*ctx.arguments, cells, gradient.permute(0, 2, 3, 1).contiguous(), backward=True)
        return None, None, None, None, *(level.permute(0, 3, 1, 2) for level in cells)


def _on_cpu(
    boxes: Tensor,
    levels: Tensor,
    scales: Sequence[float],
    rule: tuple[int, ...],
    cells: list[Tensor],
    pooled: Tensor,
    backward: bool,
) -> None:
    for level, (features, scale) in enumerate(zip(cells, scales, strict=True)):
        tensors, sizes = (features, boxes, levels, pooled), (*levels.shape, *features.shape[1:])
        native.call_cpu("roi_align", *tensors, level, *sizes, *rule, float(scale), backward)


def _on_gpu(
    boxes: Tensor,
    levels: Tensor,
    scales: Sequence[float],
    rule: tuple[int, ...],
    cells: list[Tensor],
    pooled: Tensor,
    backward: bool,
) -> None:
    table = torch.tensor([[level.data_ptr(), *level.shape[1:3]] for level in cells], device="cpu")
    tensors = table, torch.tensor(scales, dtype=torch.float32, device="cpu"), boxes, levels, pooled
    sizes, type_index = (len(cells), *levels.shape, pooled.shape[3]), native.CUDA_TYPES.index(pooled.dtype)
    native.call_cuda("pyramid_roi_align", boxes.device, *tensors, *sizes, *rule, backward, type_index)
