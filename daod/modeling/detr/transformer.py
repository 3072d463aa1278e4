"""The deformable transformer."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...layers import ms_deform_attn
from ...layers.compiled import compiled, recomputed
from ...layers.fused_relu import linear_relu
from ...layers.precision import half_type
from .pyramid import Pyramid, sine_code


@dataclass(frozen=True)
class LayerSizes:
    """The shape of every layer of the transformer.

    Args:
        width, feedforward: the channels of a token, and of the feed-forward network's hidden layer.
        heads, levels, points: a query samples `points` places on each of the `levels`, for each head.
    """

    width: int
    feedforward: int
    heads: int
    levels: int
    points: int


class DeformableAttention(nn.Module):
    """Each query reads a few places around its reference point on every level, with learnt weights.

    Args:
        sizes: its width, and how many places it reads.
    """

    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        self.samples = (sizes.heads, sizes.levels, sizes.points)
        self.sampling_offsets = nn.Linear(sizes.width, 2 * math.prod(self.samples))
        self.attention_weights = nn.Linear(sizes.width, math.prod(self.samples))
        self.value_proj = nn.Linear(sizes.width, sizes.width)
        self.output_proj = nn.Linear(sizes.width, sizes.width)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Each head starts by looking along its own direction, one cell further with each point."""
        for parameter in self.parameters():
            parameter.zero_()
        nn.init.xavier_uniform_(self.value_proj.weight)
        nn.init.xavier_uniform_(self.output_proj.weight)
        heads, _, points = self.samples
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], -1), math.inf, dim=-1)
        offsets = directions[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.sampling_offsets.bias.view(*self.samples, 2).copy_(offsets)

    def forward(self, queries: Tensor, references: Tensor, memory: Pyramid) -> Tensor:
        """Queries [B, Q, C] look around their `references` in the unpadded image.

        Those are points [B or 1, Q, 2], or boxes [B or 1, Q, 4] whose size then scales the offsets.
        """
        value = _masked(self.value_proj(memory.tokens), memory.visible).unflatten(-1, (self.samples[0], -1))
        outputs = self.sampling_offsets(queries), self.attention_weights(queries)
        samples = recomputed(self._samples, *outputs, references, memory.valid_ratios, memory.cell_sizes)
        return self.output_proj(ms_deform_attn(value, memory.shapes, *samples))

    def _samples(
        self, offsets: Tensor, logits: Tensor, references: Tensor, valid_ratios: Tensor, cell_sizes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Locations and weights, in fp32: half precision would move a location by whole cells."""
        weights = logits.unflatten(-1, (self.samples[0], -1)).softmax(-1, dtype=torch.float32)
        references = references[:, :, None, None, None]
        valid_ratios = valid_ratios[:, None, None, :, None]
        if references.shape[-1] == 2:
            units = cell_sizes[:, None, None, :, None]
        else:  # at first, each head's last point lies on the box's edge
            units = references[..., 2:] * valid_ratios / (2 * self.samples[2])
        locations = references[..., :2] * valid_ratios + offsets.unflatten(-1, (*self.samples, 2)) * units
        return locations, weights.unflatten(-1, self.samples[1:])


@compiled
def _masked(tokens: Tensor, visible: Tensor) -> Tensor:
    return tokens * visible[..., None]


class _LayerNorm(nn.LayerNorm):
    """Keeps its input's type, where autocast would widen it. The statistics are fp32 all the same."""

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            weights = self.weight.to(inputs.dtype), self.bias.to(inputs.dtype)
            return F.layer_norm(inputs, self.normalized_shape, *weights, self.eps)


class _Layer(nn.Module):
    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        self.linear1 = nn.Linear(sizes.width, sizes.feedforward)
        self.linear2 = nn.Linear(sizes.feedforward, sizes.width)
        self.norm1 = _LayerNorm(sizes.width)
        self.norm2 = _LayerNorm(sizes.width)
        self.dropout = nn.Dropout(0.0)

    def feedforward(self, tokens: Tensor) -> Tensor:
        hidden = recomputed(partial(linear_relu, self.linear1), tokens)
        return tokens + self.dropout(self.linear2(self.dropout(hidden)))


class EncoderLayer(_Layer):
    """Deformable attention among a pyramid's cells, then a feed-forward network. Gives tokens [B, S, C]."""

    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__(sizes)
        self.self_attn = DeformableAttention(sizes)

    @compiled
    def forward(self, pyramid: Pyramid, positions: Tensor) -> Tensor:
        attended = self.self_attn(recomputed(torch.add, pyramid.tokens, positions), pyramid.centres, pyramid)
        tokens = self.norm1(pyramid.tokens + self.dropout(attended))
        return self.norm2(self.feedforward(tokens))


class DecoderLayer(_Layer):
    """Attention among the queries [B, Q, C], then into the encoder's output, then a feed-forward network."""

    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__(sizes)
        self.self_attn = nn.MultiheadAttention(sizes.width, sizes.heads, batch_first=True)
        self.cross_attn = DeformableAttention(sizes)
        self.norm3 = nn.LayerNorm(sizes.width)

    def forward(
        self,
        content: Tensor,
        positions: Tensor,
        references: Tensor,
        memory: Pyramid,
        bias: Tensor | None = None,
    ) -> Tensor:
        """`bias` [B · heads, Q, Q] is added to the logits of the attention among the queries."""
        keys = content + positions
        attended, _ = self.self_attn(keys, keys, content, need_weights=False, attn_mask=bias)
        content = self.norm2(content + self.dropout(attended))
        content = self.norm1(content + self.dropout(self.cross_attn(content + positions, references, memory)))
        return self.norm3(self.feedforward(content))


@compiled
def _positions(centres: Tensor, level_codes: Tensor) -> Tensor:
    return (sine_code(centres, level_codes.shape[1]) + level_codes).to(half_type(centres) or centres.dtype)


class Encoder(nn.Module):
    """Maps a `Pyramid` to one with the same geometry and new tokens [B, S, C].

    Args:
        depth: its number of layers, each of these `sizes`.
    """

    def __init__(self, sizes: LayerSizes, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(sizes) for _ in range(depth))
        self.level_embed = nn.Parameter(torch.randn(sizes.levels, sizes.width))

    def forward(self, pyramid: Pyramid) -> Pyramid:
        levels = zip(self.level_embed, pyramid.shapes, strict=True)
        positions = _positions(
            pyramid.centres, torch.cat([code.expand(h * w, -1) for code, (h, w) in levels])
        )
        for layer in self.layers:
            pyramid = replace(pyramid, tokens=layer(pyramid, positions))
        return pyramid


class Decoder(nn.Module):
    """Refines queries [B, Q, C] against the encoder's `Pyramid`.

    Args:
        depth: its number of layers, each of these `sizes`.
    """

    def __init__(self, sizes: LayerSizes, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(DecoderLayer(sizes) for _ in range(depth))

    def forward(self, content: Tensor, positions: Tensor, references: Tensor, memory: Pyramid) -> Tensor:
        """Every layer's output, [layers, B, Q, C]. The queries' tensors may have one row for all images."""
        outputs = [content.expand(len(memory), -1, -1)]
        for layer in self.layers:
            outputs.append(layer(outputs[-1], positions, references, memory))
        return torch.stack(outputs[1:])


class Fp32Linear(nn.Linear):
    """For outputs that are coordinates, which half precision would round to several pixels."""

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            return super().forward(inputs.float())


def initialise(transformer: nn.Module) -> None:
    for parameter in transformer.parameters():
        if parameter.dim() > 1:
            nn.init.xavier_uniform_(parameter)
    for module in transformer.modules():
        if isinstance(module, DeformableAttention):
            module.reset_parameters()


def set_dropout(model: nn.Module, rate: float) -> None:
    for layer in model.modules():
        if isinstance(layer, _Layer):
            layer.dropout.p = rate
        if isinstance(layer, DecoderLayer):
            layer.self_attn.dropout = rate
