"""The box head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from torch import Tensor
from torch.nn import functional as F

from ...layers import boxes as box_ops
from ...layers import fold_in, padded_nms, pyramid_roi_align
from ...structures import Labels, Rows, masked_mean
from .rpn import Proposals
from .sampling import Samples, sample


@dataclass(frozen=True)
class BoxOutputs(Rows):
    """The box head's output for R boxes per image and K classes."""

    features: Tensor  # [B, R, F]: the input of the two output layers
    logits: Tensor  # [B, R, K + 1], background last
    deltas: Tensor  # [B, R, K, 4]

    def deltas_of(self, classes: Tensor) -> Tensor:
        """[B, R, 4]: each ROI's deltas for its class in `classes` [B, R]."""
        return self.deltas.gather(2, classes[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]


@ROI_HEADS_REGISTRY.register()
class PaddedROIHeads(StandardROIHeads):
    """Detectron2's standard box head, with its arguments, and with its steps also offered on padded batches.

    `predict` classifies R boxes per image. Training takes them from `sample_rois` and ends with
    `supervised_losses`; testing takes the proposals and ends with `detect`.
    """

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        """Detectron2's pooler wants strides that are powers of two. The nearest one names each level."""
        rounded = {
            name: ShapeSpec(channels=shape.channels, stride=2 ** round(math.log2(shape.stride)))
            for name, shape in input_shape.items()
        }
        parts = super()._init_box_head(cfg, rounded)
        for name, pooler in zip(parts["box_in_features"], parts["box_pooler"].level_poolers, strict=True):
            pooler.spatial_scale = 1 / input_shape[name].stride
        return parts

    @property
    def box_weights(self) -> Sequence[float]:
        return self.box_predictor.box2box_transform.weights

    def sample_rois(self, proposals: Proposals, labels: Labels, keys: Tensor) -> Samples:
        boxes = proposals.boxes
        valid = proposals.valid
        if self.proposal_append_gt:
            boxes = torch.cat([boxes, labels.boxes], 1)
            valid = torch.cat([valid, labels.valid & box_ops.nonempty(labels.boxes)], 1)
        count = self.batch_size_per_image
        fraction = self.positive_fraction
        return sample(boxes, valid, labels, self.proposal_matcher, count, fraction, fold_in(keys, "rois"))

    def levels(self, boxes: Tensor) -> Tensor:
        """[B, R]: the index in `in_features` that each box is pooled from (Eq. 1 of the FPN paper)."""
        pooler = self.box_pooler
        octaves = torch.log2(box_ops.area(boxes).sqrt() / pooler.canonical_box_size + 1e-8)
        levels = (pooler.canonical_level + octaves).floor().clamp(pooler.min_level, pooler.max_level)
        return levels.long() - pooler.min_level

    def pool(self, features: dict[str, Tensor], boxes: Tensor) -> Tensor:
        """[B·R, C, bins, bins] for boxes [B, R, 4]."""
        poolers = self.box_pooler.level_poolers
        return pyramid_roi_align(
            [features[name] for name in self.in_features],
            [pooler.spatial_scale for pooler in poolers],
            boxes,
            self.levels(boxes),
            self.box_pooler.output_size[0],
            poolers[0].sampling_ratio,
            poolers[0].aligned,
        )

    def predict(self, features: dict[str, Tensor], boxes: Tensor) -> BoxOutputs:
        hidden = self.box_head(self.pool(features, boxes)).flatten(1)
        logits, deltas = self.box_predictor(hidden)
        rois = boxes.shape[:2]
        deltas = deltas.float().view(*rois, -1, 4).expand(*rois, self.num_classes, 4)
        return BoxOutputs(hidden.unflatten(0, rois), logits.float().unflatten(0, rois), deltas)

    def class_losses(self, outputs: BoxOutputs, samples: Samples) -> Tensor:
        """[B, R]: each ROI's cross-entropy."""
        classes = torch.where(samples.positive, samples.label_classes, self.num_classes)
        return -outputs.logits.log_softmax(-1).gather(2, classes[..., None])[..., 0]

    def box_errors(self, outputs: BoxOutputs, samples: Samples) -> Tensor:
        """[B, R, 4]: predicted minus wanted deltas on the foreground, zero elsewhere."""
        wanted = box_ops.encode(samples.label_boxes, samples.boxes, self.box_weights)
        return (outputs.deltas_of(samples.label_classes) - wanted) * samples.positive[..., None]

    def supervised_losses(self, outputs: BoxOutputs, samples: Samples) -> dict[str, Tensor]:
        errors = self.box_errors(outputs, samples)
        beta = self.box_predictor.smooth_l1_beta
        weight = self.box_predictor.loss_weight.get("loss_box_reg", 1.0)
        box = F.smooth_l1_loss(errors, torch.zeros_like(errors), beta=beta, reduction="none").sum(-1)
        return {
            "loss_cls": masked_mean(
                self.class_losses(outputs, samples) * samples.weights, samples.valid
            ).mean(),
            "loss_box_reg": masked_mean(box * samples.weights, samples.valid).mean() * weight,
        }

    @torch.no_grad()
    def detect(
        self, outputs: BoxOutputs, proposals: Proposals, sizes: Tensor, min_score: float = 0.0
    ) -> Labels:
        """Detections by the test rule, best first, that also score at least `min_score`."""
        boxes = box_ops.decode(outputs.deltas, proposals.boxes[:, :, None], self.box_weights).flatten(1, 2)
        scores = outputs.logits.softmax(-1)[..., :-1] * proposals.valid[..., None]
        classes = torch.arange(self.num_classes, device=scores.device).expand_as(scores).flatten(1)
        scores = scores.flatten(1)
        candidates = Labels(box_ops.clip(boxes, sizes), classes, scores >= min_score, scores)
        kept, valid = self.suppress(candidates, self.box_predictor.test_topk_per_image)
        return candidates.map(lambda tensor: box_ops.take(tensor, kept)).keep(valid)

    def suppress(self, candidates: Labels, limit: int) -> tuple[Tensor, Tensor]:
        """The test rule's score threshold and per-class NMS. Returns as `padded_nms` does."""
        boxes = candidates.boxes
        scores = candidates.scores
        rule = self.box_predictor
        assert scores is not None
        valid = candidates.valid & (scores > rule.test_score_thresh) & box_ops.nonempty(boxes)
        return padded_nms(boxes, scores, candidates.classes, valid, rule.test_nms_thresh, limit)
