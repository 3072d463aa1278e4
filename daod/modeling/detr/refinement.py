"""Box refinement and the first of two stages.

The paper refines the logits of a box's coordinates, so what a layer learns depends on the image's size. Here
all is relative to a box or a cell, and a detector that was trained on small views works on whole images.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...layers import boxes as box_ops
from ...layers import padded_nms
from .criterion import Predictions, centred, corners
from .pyramid import Pyramid
from .transformer import Fp32Linear

_DELTA_WEIGHTS = (2.0, 2.0, 1.0, 1.0)
_ANCHOR_CELLS = 2  # the side of the box that a cell's proposal starts from
_CANDIDATES_PER_QUERY = 5
_DUPLICATE_IOU = 0.7
_SLOPES = (4.0, 10.0)  # of the first head's and the last head's preference for overlapping queries


def class_head(width: int, num_classes: int) -> Fp32Linear:
    head = Fp32Linear(width, num_classes)
    nn.init.constant_(head.bias, -math.log(99))  # every score starts near 0.01
    return head


def box_head(width: int, start: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)) -> nn.Sequential:
    """Three layers, whose output is `start` at first."""
    output = Fp32Linear(width, 4)
    nn.init.zeros_(output.weight)
    output.bias.data = torch.tensor(start)
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), output)


def refined(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Boxes [..., 4] as cx, cy, w, h, moved and scaled by `deltas` as in Faster R-CNN."""
    return centred(box_ops.decode(deltas, corners(boxes), _DELTA_WEIGHTS))


def overlap_bias(boxes: Tensor, heads: int) -> Tensor:
    """[B · heads, Q, Q]: turns self-attention to the queries whose `boxes` [B, Q, 4] may be duplicates."""
    overlaps = box_ops.pairwise_iou(corners(boxes), corners(boxes))
    slopes = torch.linspace(*_SLOPES, heads, device=boxes.device)
    return (slopes[:, None, None] * overlaps[:, None]).flatten(0, 1)


@dataclass(frozen=True)
class Queries:
    """What the decoder starts from. The tensors may have one row for all images."""

    content: Tensor  # [B, Q, C]
    positions: Tensor  # [B, Q, C]
    boxes: Tensor  # [B, Q, 4]: cx, cy, w, h as shares of the unpadded image


class FirstStage(nn.Module):
    """Every cell of the encoder's output proposes a box, and the best distinct ones become the queries.

    Args:
        width: the channels of a token.
        num_queries: how many cells are taken.
    """

    def __init__(self, width: int, num_classes: int, num_queries: int) -> None:
        super().__init__()
        self.num_queries = num_queries
        self.hidden = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.class_embed = class_head(width, num_classes)
        self.bbox_embed = box_head(width)
        self.size_embed = nn.Linear(2, width)

    def forward(self, memory: Pyramid) -> tuple[Queries, Predictions]:
        """The queries, and all S cells' proposals as one layer of predictions."""
        cell_sizes = memory.cell_sizes / memory.valid_ratios  # as shares of the unpadded image
        levels = zip(cell_sizes.split(1, 1), memory.split(memory.centres), strict=True)
        sides = torch.cat([_ANCHOR_CELLS * size.expand_as(centres) for size, centres in levels], 1)
        tokens = self.hidden(memory.tokens)
        boxes = refined(torch.cat([memory.centres, sides], -1), self.bbox_embed(tokens))
        logits = self.class_embed(tokens).masked_fill(~memory.visible[..., None], -100)

        best = self._choose(logits.amax(-1), boxes)
        best_boxes = box_ops.take(boxes.detach(), best)
        positions = self.size_embed((best_boxes[..., 2:] / cell_sizes[:, :1]).log())
        return Queries(box_ops.take(tokens, best), positions, best_boxes), Predictions(
            logits[None], boxes[None]
        )

    @torch.no_grad()
    def _choose(self, logits: Tensor, boxes: Tensor) -> Tensor:
        """[B, Q]: the best cells. One that repeats a better one's box is taken only if others run out."""
        best = logits.sigmoid().topk(torch.sym_min(_CANDIDATES_PER_QUERY * self.num_queries, logits.shape[1]))
        candidates = corners(box_ops.take(boxes, best.indices))
        one_class = torch.zeros_like(best.indices)
        kept, valid = padded_nms(
            candidates, best.values, one_class, best.values > 0, _DUPLICATE_IOU, self.num_queries
        )
        ranks = best.values.scatter_add(1, kept, valid.float())
        return best.indices.gather(1, ranks.topk(torch.sym_min(self.num_queries, ranks.shape[1])).indices)
