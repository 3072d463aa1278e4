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
    """Pool each box from its own level of the pyramid.

    Args:
        maps: one [B, C, H, W] for each level.
        scales: each level's cells per pixel, the inverse of its stride.
        boxes: [B, R, 4] in pixels.
        levels: [B, R], each box's index into `maps`.
        bins: the side of the output.
        sampling_ratio: samples along a bin's side; 0 takes about one for each cell.
        aligned: whether to shift the boxes by half a cell, as ROIAlignV2 does.

    Returns:
        [B·R, C, bins, bins], in the maps' type from the CUDA kernel and otherwise in fp32.
    """
    if native.has_kernels(boxes.device) and not torch.compiler.is_exporting():
        rois = _Rois(
            native.packed_boxes(boxes), levels.long().contiguous(), scales, bins, sampling_ratio, aligned
        )
        return _RoiAlign.apply(rois, *maps)

    # torchvision takes rows of (image, x0, y0, x1, y1), and one level at a time.
    image_index = torch.arange(len(boxes), device=boxes.device)[:, None, None].expand(-1, boxes.shape[1], 1)
    rows = torch.cat([image_index, boxes], -1).flatten(0, 1)
    levels = levels.flatten()
    pooled = []
    for level, (features, scale) in enumerate(zip(maps, scales, strict=True)):
        level_rows = rows[(levels == level).nonzero()[:, 0]]
        pooled.append(roi_align(features.float(), level_rows, bins, scale, sampling_ratio, aligned))
    # ONNX export has no stable sort, so each box's position breaks the ties.
    count = levels.shape[0]
    by_level = (levels * count + torch.arange(count, device=levels.device)).argsort()
    return torch.cat(pooled)[by_level.argsort()]


@dataclass(frozen=True)
class _Rois:
    """The arguments of `pyramid_roi_align` that both passes need, and that get no gradient."""

    boxes: Tensor
    levels: Tensor
    scales: Sequence[float]
    bins: int
    sampling_ratio: int
    aligned: bool


def _run_kernel(rois: _Rois, maps: list[Tensor], pooled: Tensor, backward: bool) -> None:
    """Pool the maps [B, H, W, C] into `pooled` [B·R, bins, bins, C] or, backward, add it to them."""
    arguments: dict[str, Any] = {
        "boxes": rois.boxes,
        "levels": rois.levels,
        "pooled": pooled,
        "images": rois.levels.shape[0],
        "rois": rois.levels.shape[1],
        "channels": pooled.shape[3],
        "bins": rois.bins,
        "sampling_ratio": rois.sampling_ratio,
        "aligned": rois.aligned,
        "backward": backward,
    }
    if native.takes_cuda_kernel(pooled):
        addresses_and_sizes = [[features.data_ptr(), *features.shape[1:3]] for features in maps]
        native.call_cuda(
            "pyramid_roi_align",
            pooled.device,
            table=torch.tensor(addresses_and_sizes, device="cpu"),
            scales=torch.tensor(rois.scales, dtype=torch.float32, device="cpu"),
            maps=len(maps),
            type=native.CUDA_TYPES.index(pooled.dtype),
            **arguments,
        )
        return
    for level, (features, scale) in enumerate(zip(maps, rois.scales, strict=True)):
        height, width = features.shape[1:3]
        native.call_cpu(
            "roi_align", maps=features, level=level, height=height, width=width, scale=scale, **arguments
        )


class _RoiAlign(torch.autograd.Function):
    """The kernels work on channels-last tensors, and sum gradients in fp32."""

    @staticmethod
    def forward(ctx: Any, rois: _Rois, *maps: Tensor) -> Tensor:
        dtype = maps[0].dtype if native.takes_cuda_kernel(maps[0]) else torch.float32
        channels_last = [features.permute(0, 2, 3, 1).to(dtype).contiguous() for features in maps]
        ctx.rois = rois
        ctx.shapes = [features.shape for features in channels_last]
        pooled = maps[0].new_empty(rois.levels.numel(), rois.bins, rois.bins, maps[0].shape[1], dtype=dtype)
        if not pooled.is_cuda:  # the CPU's kernel adds to its output
            pooled.zero_()
        _run_kernel(rois, channels_last, pooled, backward=False)
        return pooled.permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        map_gradients = [gradient.new_zeros(shape, dtype=torch.float32) for shape in ctx.shapes]
        _run_kernel(ctx.rois, map_gradients, gradient.permute(0, 2, 3, 1).contiguous(), backward=True)
        return None, *(level.permute(0, 3, 1, 2) for level in map_gradients)
