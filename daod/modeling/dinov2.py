"""DINOv2 (Oquab et al., 2024) as a frozen backbone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ..config.checks import require_at_least, require_between, require_length
from ..errors import DaodError
from ..layers.transformer import HEAD_WIDTH, frozen_linear, self_attention

PATCH = 14
_POSITIONS = 37  # along each side of the trained table
_MARGIN = 2  # patches of context that a window has beyond each seam


def add_dino_config(cfg: CfgNode) -> None:
    dino = cfg.MODEL.DINO = CfgNode()
    # DINOv2's channels, which follow the weights: 384 for small, 768 for base and 1024 for large.
    dino.WIDTH = 384
    # Its blocks, which follow the weights: 12, or 24 for large.
    dino.DEPTH = 12
    # Its register tokens, which follow the weights.
    dino.REGISTERS = 0
    # The blocks whose outputs are stacked into the map "dino", as shares of the depth.
    dino.TAPS = (0.5, 0.75, 1.0)
    # A larger image goes through in overlapping windows of at most this many patches, down and across.
    dino.WINDOW = (40, 27)


def check_dino_config(cfg: CfgNode) -> None:
    require_at_least(cfg, 1, "MODEL.DINO.WIDTH", "MODEL.DINO.DEPTH")
    require_at_least(cfg, 0, "MODEL.DINO.REGISTERS")
    require_between(cfg, 0, 1, "MODEL.DINO.TAPS")
    require_length(cfg, 2, "MODEL.DINO.WINDOW")
    require_at_least(cfg, 4 * _MARGIN, "MODEL.DINO.WINDOW")
    if cfg.MODEL.DINO.WIDTH % HEAD_WIDTH:
        raise DaodError(f"MODEL.DINO.WIDTH must be a multiple of {HEAD_WIDTH}")


class _Block(nn.Module):
    """A transformer block on tokens [B, N, C]. The layer scales are folded into `project` and `down`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        attended = self_attention(frozen_linear(self.qkv, self.norm1(tokens)))
        tokens = tokens + frozen_linear(self.project, attended)
        hidden = frozen_linear(self.up, self.norm2(tokens), gelu=True)
        return tokens + frozen_linear(self.down, hidden)


def _windows(length: int, longest: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The fewest equal windows that cover `length` patches and overlap by two margins.

    Returns:
        Each window's patches, [windows, side]; and for each patch, its place in that table, flattened, in
        the window whose centre is nearest.
    """
    overlap = 2 * _MARGIN
    count = torch.sym_max((length - overlap - 1) // (longest - overlap) + 1, 1)
    side = (length + overlap * (count - 1) + count - 1) // count
    starts = torch.arange(count, device=device) * (length - side) // torch.sym_max(count - 1, 1)
    patches = torch.arange(length, device=device)
    nearest = (2 * (patches[:, None] - starts) + 1 - side).abs().argmin(1)
    return starts[:, None] + torch.arange(side, device=device), nearest * side + patches - starts[nearest]


@BACKBONE_REGISTRY.register()
class DINOv2(Backbone):
    """Maps normalised RGB images [B, 3, H, W] to {"dino": [B, taps · width, H / 14, W / 14]}.

    Each tapped block's output is normalised, without the final norm's scale and shift. Nothing is trained.

    Args:
        width, depth: of the transformer.
        registers: its number of register tokens.
        taps: the blocks to take, counted from 1.
        window: the most patches, down and across, that attend to each other.

    Attributes:
        cache: if set, it is given each input and the function that computes its map.
    """

    add_config = staticmethod(add_dino_config)
    check_config = staticmethod(check_dino_config)

    @configurable
    def __init__(
        self, *, width: int, depth: int, registers: int, taps: Sequence[int], window: Sequence[int]
    ) -> None:
        super().__init__()
        self.taps = sorted(set(taps))
        self.window = tuple(window)
        self.cache: Callable[[Tensor, Callable[[Tensor], Tensor]], Tensor] | None = None
        self.patch_embed = nn.Conv2d(3, width, PATCH, PATCH)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.registers = nn.Parameter(torch.zeros(1, registers, width))
        self.positions = nn.Parameter(torch.zeros(1, width, _POSITIONS, _POSITIONS))
        self.blocks = nn.ModuleList(_Block(width) for _ in range(depth))
        self.requires_grad_(False)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        dino = cfg.MODEL.DINO
        return {
            "width": dino.WIDTH,
            "depth": dino.DEPTH,
            "registers": dino.REGISTERS,
            "taps": [max(round(share * dino.DEPTH), 1) for share in dino.TAPS],
            "window": dino.WINDOW,
        }

    @property
    def size_divisibility(self) -> int:
        return PATCH

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {"dino": ShapeSpec(channels=len(self.taps) * self.cls_token.shape[-1], stride=PATCH)}

    def extra_repr(self) -> str:
        return f"taps={self.taps}, window={self.window}, margin={_MARGIN}"

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"dino": self.cache(images, self._map) if self.cache else self._map(images)}

    def _embed(self, images: Tensor) -> Tensor:
        """[B, H / 14, W / 14, C]. As a convolution, this takes 15 times as long on a CPU with AMX."""
        if torch.compiler.is_exporting():
            return self.patch_embed(images).permute(0, 2, 3, 1)
        pixels = images.unfold(2, PATCH, PATCH).unfold(3, PATCH, PATCH).permute(0, 2, 3, 1, 4, 5)
        return F.linear(pixels.flatten(3), self.patch_embed.weight.flatten(1), self.patch_embed.bias)

    def _map(self, images: Tensor) -> Tensor:
        patches = self._embed(images)
        rows, row_places = _windows(patches.shape[1], self.window[0], images.device)
        columns, column_places = _windows(patches.shape[2], self.window[1], images.device)
        windows = patches[:, rows][:, :, :, columns].transpose(2, 3)  # [B, down, across, h, w, C]
        encoded = self._encode(windows.flatten(0, 2)).unflatten(0, windows.shape[:3])
        side_by_side = encoded.transpose(2, 3).flatten(3, 4).flatten(1, 2)
        return side_by_side[:, row_places][:, :, column_places].permute(0, 3, 1, 2)

    def _encode(self, windows: Tensor) -> Tensor:
        """[n, h, w, taps · C] from embedded patches [n, h, w, C]."""
        count, height, width, channels = windows.shape
        # The models with registers were trained with this antialiasing, and the others without.
        antialias = self.registers.shape[1] > 0
        positions = F.interpolate(self.positions, (height, width), mode="bicubic", antialias=antialias)
        leading = torch.cat([self.cls_token, self.registers], 1).expand(count, -1, -1)
        tokens = torch.cat([leading, (windows + positions.permute(0, 2, 3, 1)).flatten(1, 2)], 1)
        outputs = []
        for number, block in enumerate(self.blocks[: self.taps[-1]], 1):
            tokens = block(tokens)
            if number in self.taps:
                normalised = F.layer_norm(tokens[:, leading.shape[1] :], (channels,), eps=1e-6)
                outputs.append(normalised.to(windows.dtype))
        return torch.cat(outputs, -1).unflatten(1, (height, width))
