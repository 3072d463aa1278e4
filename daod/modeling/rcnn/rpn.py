"""The region proposal network."""

from dataclasses import dataclass

import torch
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.proposal_generator import RPN
from torch import Tensor
from torch.nn import functional as F

from ...layers import boxes as box_ops
from ...layers import fold_in, padded_nms
from ...structures import Labels, Rows
from .sampling import Samples, sample


@dataclass(frozen=True)
class AnchorOutputs:
    """The RPN's output for the A anchors that all images of a batch share."""

    anchors: Tensor  # [A, 4], level after level
    level_sizes: list[int]
    logits: Tensor  # [B, A]
    deltas: Tensor  # [B, A, 4]

    def __getitem__(self, rows: slice) -> "AnchorOutputs":
        return AnchorOutputs(self.anchors, self.level_sizes, self.logits[rows], self.deltas[rows])


@dataclass(frozen=True)
class Proposals(Rows):
    """P slots per image, of which the `valid` ones hold a proposal."""

    boxes: Tensor  # [B, P, 4], best first
    valid: Tensor  # [B, P]


@dataclass(frozen=True)
class AnchorLosses(Rows):
    """Terms that sum to an image's loss; zero in unused slots."""

    logits: Tensor  # [B, S]
    objectness: Tensor  # [B, S]
    box: Tensor  # [B, S]


@PROPOSAL_GENERATOR_REGISTRY.register()
class PaddedRPN(RPN):
    """Detectron2's RPN, with its arguments, and with its steps also offered on padded batches.

    `predict` scores every anchor. From that, `propose` picks proposals and `anchor_losses` trains.
    """

    def _anchors(self, maps: list[Tensor]) -> list[Tensor]:
        """Made on the device. Detectron2's git main makes the grid on the CPU, and the copy would wait."""
        generator = self.anchor_generator
        if type(generator) is not DefaultAnchorGenerator:
            return [level.tensor for level in generator(maps)]
        levels = []
        for level, stride, shapes in zip(maps, generator.strides, generator.cell_anchors, strict=True):
            rows, columns = (
                (torch.arange(side, device=level.device) + generator.offset) * stride
                for side in level.shape[2:]
            )
            y, x = torch.meshgrid(rows, columns, indexing="ij")
            levels.append((torch.stack([x, y, x, y], -1).flatten(0, 1)[:, None] + shapes).flatten(0, 1))
        return levels

    def predict(self, features: dict[str, Tensor]) -> AnchorOutputs:
        maps = [features[name] for name in self.in_features]
        anchors = self._anchors(maps)
        logits, deltas = (
            torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in output], 1)
            for output in self.rpn_head(maps)
        )
        level_sizes = [level.shape[0] for level in anchors]
        return AnchorOutputs(torch.cat(anchors), level_sizes, logits, deltas.unflatten(1, (-1, 4)))

    @torch.no_grad()
    def propose(self, outputs: AnchorOutputs, sizes: Tensor) -> Proposals:
        best = []
        levels = []
        start = 0
        for level, logits in enumerate(outputs.logits.float().split(outputs.level_sizes, 1)):
            count = torch.sym_min(self.pre_nms_topk[self.training], logits.shape[1])
            best.append(logits.topk(count).indices + start)
            levels.append(torch.full_like(best[-1], level))
            start += logits.shape[1]
        indices = torch.cat(best, 1)
        scores = outputs.logits.gather(1, indices).float()
        deltas = box_ops.take(outputs.deltas, indices)
        boxes = box_ops.decode(deltas, outputs.anchors[indices], self.box2box_transform.weights)
        boxes = box_ops.clip(boxes, sizes)
        valid = box_ops.nonempty(boxes, self.min_box_size) & scores.isfinite()
        limit = self.post_nms_topk[self.training]
        kept, valid = padded_nms(boxes, scores, torch.cat(levels, 1), valid, self.nms_thresh, limit)
        return Proposals(box_ops.or_unit_box(box_ops.take(boxes, kept), valid), valid)

    def sample_anchors(self, anchors: Tensor, labels: Labels, sizes: Tensor, keys: Tensor) -> Samples:
        usable = None
        margin = self.anchor_boundary_thresh
        if margin >= 0:
            usable = (anchors[:, :2] >= -margin).all(1) & (anchors[:, 2] < sizes[:, 1:] + margin)
            usable &= anchors[:, 3] < sizes[:, :1] + margin
        return sample(
            anchors,
            usable,
            labels,
            self.anchor_matcher,
            self.batch_size_per_image,
            self.positive_fraction,
            fold_in(keys, "anchors"),
        )

    def anchor_losses(
        self, outputs: AnchorOutputs, labels: Labels, sizes: Tensor, keys: Tensor
    ) -> AnchorLosses:
        samples = self.sample_anchors(outputs.anchors, labels, sizes, keys)
        shares = samples.weights / self.batch_size_per_image
        logits = outputs.logits.gather(1, samples.indices).float()
        objectness = F.binary_cross_entropy_with_logits(logits, samples.positive.float(), reduction="none")
        box = F.smooth_l1_loss(
            box_ops.take(outputs.deltas, samples.indices).float(),
            box_ops.encode(samples.label_boxes, samples.boxes, self.box2box_transform.weights),
            beta=self.smooth_l1_beta,
            reduction="none",
        )
        return AnchorLosses(
            logits,
            objectness * samples.valid * (self.loss_weight["loss_rpn_cls"] * shares),
            box.sum(-1) * samples.positive * (self.loss_weight["loss_rpn_loc"] * shares),
        )
