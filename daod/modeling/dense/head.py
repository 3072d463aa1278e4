"""The dense detector's trainable network."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from ...layers import fold_in, keyed_uniform

_NORM_MOMENTUM = 0.03
_MAX_LOG_REACH = 5.0  # a box's side is at most 148 cells from its point


@dataclass(frozen=True)
class DenseOutputs:
    """One prediction for each cell of a grid, row by row."""

    logits: Tensor  # [B, rows · columns, K]
    boxes: Tensor  # [B, rows · columns, 4]: x0, y0, x1, y1 in pixels
    rows: int
    columns: int
    stride: int


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    """A batch norm's statistics, unlike a group norm's, are the same for a crop and for a whole image."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
        nn.BatchNorm2d(outputs, momentum=_NORM_MOMENTUM),
        nn.ReLU(inplace=True),
    )


def _add_coarser(fine: Tensor, coarse: Tensor) -> Tensor:
    return fine + F.interpolate(coarse, fine.shape[2:]).to(fine.dtype)


class _PixelBranch(nn.Module):
    """Edges on the fine grid, whatever the brightness and contrast. They place what the backbone finds."""

    def __init__(self, stride: int, width: int, outputs: int) -> None:
        super().__init__()
        self.edges = nn.Conv2d(3, width, stride + 4, stride, padding=2, bias=False)
        self.layers = nn.Sequential(_convolution(width, width), nn.Conv2d(width, outputs, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        kernels = self.edges.weight - self.edges.weight.mean((2, 3), keepdim=True)
        with torch.autocast("cpu", enabled=False):  # with AMX, three channels in bf16 take 6 times as long
            edges = F.conv2d(pixels.to(kernels.dtype), kernels, None, self.edges.stride, self.edges.padding)
        return self.layers(edges * (edges.square().mean(1, keepdim=True) + 1e-3).rsqrt())


class DenseHead(nn.Module):
    """A small U-Net over the backbone's maps, which ends on a grid twice as fine as the finest of them.

    Args:
        shapes: of the maps, finest first.
        width, fine_width: channels at the finest map's stride and below, and on the output's grid.
        pixel_width: channels of the branch that reads the pixels; 0 leaves it out.
        dropout: the shares of the maps' channels and of their cells that each training image loses.
    """

    def __init__(
        self,
        shapes: Sequence[ShapeSpec],
        num_classes: int,
        width: int,
        fine_width: int,
        pixel_width: int,
        dropout: Sequence[float],
    ) -> None:
        super().__init__()
        self.stride = shapes[0].stride // 2
        self.channel_dropout, self.cell_dropout = dropout
        self.input_norms = nn.ModuleList(
            nn.BatchNorm2d(shape.channels, momentum=_NORM_MOMENTUM, affine=False) for shape in shapes
        )
        self.projections = nn.ModuleList(nn.Conv2d(shape.channels, width, 1) for shape in shapes)
        self.near = _convolution(width, width)
        self.far = nn.Sequential(_convolution(width, width, stride=2), _convolution(width, width))
        self.farther = nn.Sequential(_convolution(width, width, stride=2), _convolution(width, width))
        self.merge = _convolution(width, width)
        self.enlarge = nn.ConvTranspose2d(width, fine_width, 2, 2)
        self.pixel_branch = _PixelBranch(self.stride, pixel_width, fine_width) if pixel_width else None
        self.fine = nn.Sequential(_convolution(fine_width, fine_width), _convolution(fine_width, fine_width))
        self.cls_score = nn.Linear(fine_width, num_classes)
        self.bbox_pred = nn.Linear(fine_width, 4)
        for layer, bias in ((self.cls_score, -5.0), (self.bbox_pred, 0.5)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, bias)

    def forward(self, maps: Sequence[Tensor], pixels: Tensor, keys: Tensor | None = None) -> DenseOutputs:
        """`pixels` [B, 3, H, W] is the backbone's input. With `keys` [B], dropout applies."""
        cells = self._projected(0, maps[0], keys)
        for level in range(1, len(maps)):
            cells = _add_coarser(cells, self._projected(level, maps[level], keys))
        cells = cells + self.near(cells)
        far = self.far(cells)
        cells = self.enlarge(self.merge(_add_coarser(cells, _add_coarser(far, self.farther(far)))))
        if self.pixel_branch is not None:
            cells = cells + self.pixel_branch(pixels)
        rows, columns = cells.shape[2:]
        features = self.fine(cells).permute(0, 2, 3, 1).flatten(1, 2)

        y, x = torch.meshgrid(*(torch.arange(n, device=cells.device) for n in (rows, columns)), indexing="ij")
        points = (torch.stack([x, y], -1).flatten(0, 1) + 0.5) * self.stride
        reach = self.bbox_pred(features).float().clamp(max=_MAX_LOG_REACH).exp() * self.stride
        boxes = torch.cat([points - reach[..., :2], points + reach[..., 2:]], -1)
        return DenseOutputs(self.cls_score(features).float(), boxes, rows, columns, self.stride)

    def _projected(self, level: int, features: Tensor, keys: Tensor | None) -> Tensor:
        features = self.input_norms[level](features)
        if keys is None:
            return self.projections[level](features)
        keys = fold_in(keys, f"level {level}")
        channels = keyed_uniform(keys, "channel dropout", features.shape[1], 1, 1) >= self.channel_dropout
        cells = keyed_uniform(keys, "cell dropout", 1, *features.shape[2:]) >= self.cell_dropout
        scales = (channels / (1 - self.channel_dropout)).to(features.dtype)
        return self.projections[level](features * scales) * cells
