"""A trainable feature pyramid on a frozen DINOv2, for the detectors that were made for a ResNet's maps."""

from collections.abc import Collection

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ..config.checks import require_at_least, require_between, require_length
from ..errors import DaodError
from .dinov2 import PATCH, DINOv2

_STRIDES = {"p3": PATCH // 2, "p4": PATCH, "p5": 2 * PATCH}


def add_neck_config(cfg: CfgNode) -> None:
    neck = cfg.MODEL.NECK = CfgNode()
    # Channels inside the pyramid that Faster R-CNN and Deformable DETR put on DINOv2.
    neck.WIDTH = 128
    # Channels of each map that it gives.
    neck.OUT_CHANNELS = 64
    # The share of the backbone's channels, and of its cells, that each training image loses.
    neck.DROPOUT = (0.3, 0.1)


def check_neck_config(cfg: CfgNode) -> None:
    require_at_least(cfg, 1, "MODEL.NECK.WIDTH", "MODEL.NECK.OUT_CHANNELS")
    require_length(cfg, 2, "MODEL.NECK.DROPOUT")
    require_between(cfg, 0, 0.9, "MODEL.NECK.DROPOUT")


class _CellNorm(nn.LayerNorm):
    """Normalises each cell of a map by itself, so that views, masked views and whole images are alike."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.permute(0, 2, 3, 1)).to(maps.dtype).permute(0, 3, 1, 2)


def _convolution(channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(channels, channels, 3, stride, 1), _CellNorm(channels), nn.ReLU())


class Neck(nn.Module):
    """Maps DINOv2's [B, C, h, w] to some of "p3", "p4" and "p5", whose strides are 7, 14 and 28.

    Args:
        channels: C.
        width, out_channels: inside the pyramid, and of each of its maps.
        levels: the maps to give.
        dropout: the shares of the input's channels and of its cells that each training image loses.
    """

    def __init__(
        self,
        channels: int,
        width: int,
        out_channels: int,
        levels: Collection[str],
        dropout: tuple[float, float],
    ) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.input_norm = nn.BatchNorm2d(channels, momentum=0.03, affine=False)
        self.channel_dropout = nn.Dropout2d(dropout[0])
        self.cell_dropout = dropout[1]
        self.projection = nn.Conv2d(channels, width, 1)
        self.near = _convolution(width)
        self.far = nn.Sequential(_convolution(width, stride=2), _convolution(width))
        self.merge = _convolution(width)
        outputs = {
            "p3": nn.ConvTranspose2d(width, out_channels, 2, 2),
            "p4": nn.Conv2d(width, out_channels, 1),
            "p5": nn.Conv2d(width, out_channels, 1),
        }
        self.outputs = nn.ModuleDict(
            {
                name: nn.Sequential(outputs[name], _CellNorm(out_channels))
                for name in outputs
                if name in levels
            }
        )

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {name: ShapeSpec(channels=self.out_channels, stride=_STRIDES[name]) for name in self.outputs}

    def forward(self, features: dict[str, Tensor], visible: Tensor | None = None) -> dict[str, Tensor]:
        """A cell is hidden if its centre is not `visible` [B, 1, H, W], a mask of the image's pixels."""
        cells = self.projection(self.channel_dropout(self.input_norm(features["dino"])))
        if self.training:
            cells = cells * cells.new_empty(cells[:, :1].shape).bernoulli_(1 - self.cell_dropout)
        if visible is not None:
            cells = cells * visible[..., PATCH // 2 :: PATCH, PATCH // 2 :: PATCH]
        cells = cells + self.near(cells)
        far = self.far(cells)
        cells = self.merge(cells + F.interpolate(far, cells.shape[2:]).to(cells.dtype))
        return {name: output(far if name == "p5" else cells) for name, output in self.outputs.items()}


def build_neck(cfg: CfgNode, backbone: Backbone, levels: Collection[str]) -> Neck | None:
    """The neck that gives these levels, if the backbone needs one."""
    if not isinstance(backbone, DINOv2):
        return None
    if unknown := sorted(set(levels) - set(_STRIDES)):
        raise DaodError(
            f"on DINOv2 a detector's IN_FEATURES must be among {list(_STRIDES)}, not {unknown}: "
            "start from a config whose name ends in _dinov2"
        )
    neck = cfg.MODEL.NECK
    channels = backbone.output_shape()["dino"].channels
    return Neck(channels, neck.WIDTH, neck.OUT_CHANNELS, levels, neck.DROPOUT)
