"""The detector."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from torch import Tensor

from ...errors import DaodError
from ...layers import boxes as box_ops
from ...layers import padded_nms
from ...structures import Batch, Labels
from ..detector import Detector
from .config import add_dense_config, check_dense_config
from .head import DenseHead, DenseOutputs
from .losses import CELLS_PER_LABEL, dense_losses

_CANDIDATES_PER_DETECTION = 6
_VOTING_OVERLAP = 0.6


@META_ARCH_REGISTRY.register()
class DenseDetector(Detector):
    """Predicts a box and class scores at every cell of one fine grid, with no anchors, on any backbone.

    Args:
        in_features: the backbone's maps, finest first.
        box_weight: of the GIoU loss.
        score_threshold, nms_threshold, max_detections: the rule for detections.
    """

    usual_threshold = 0.3  # a score estimates a box's overlap, so it is lower than a softmax's
    add_config = staticmethod(add_dense_config)
    check_config = staticmethod(check_dense_config)

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        in_features: Sequence[str],
        head: DenseHead,
        box_weight: float,
        score_threshold: float,
        nms_threshold: float,
        max_detections: int,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        input_format: str,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.in_features = in_features
        self.head = head
        self.box_weight = box_weight
        self.score_threshold = score_threshold
        self.nms_threshold = nms_threshold
        self.max_detections = max_detections
        self.set_input(pixel_mean, pixel_std, input_format)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        dense = cfg.MODEL.DENSE
        backbone = build_backbone(cfg)
        shapes = backbone.output_shape()
        if not set(dense.IN_FEATURES) <= set(shapes):
            raise DaodError(f"MODEL.DENSE.IN_FEATURES must be among the backbone's {list(shapes)}")
        in_features = sorted(dense.IN_FEATURES or shapes, key=lambda name: shapes[name].stride)
        if shapes[in_features[0]].stride % 2:
            raise DaodError("the finest of MODEL.DENSE.IN_FEATURES must have an even stride")
        widths = dense.WIDTH, dense.FINE_WIDTH, dense.PIXEL_WIDTH
        return {
            "backbone": backbone,
            "in_features": in_features,
            "head": DenseHead(
                [shapes[name] for name in in_features], dense.NUM_CLASSES, *widths, dense.DROPOUT
            ),
            "box_weight": dense.BOX_WEIGHT,
            "score_threshold": dense.SCORE_THRESH_TEST,
            "nms_threshold": dense.NMS_THRESH_TEST,
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "input_format": cfg.INPUT.FORMAT,
        }

    @property
    def size_divisibility(self) -> int:
        return math.lcm(super().size_divisibility, 2 * self.head.stride)

    @property
    def least_score(self) -> float:
        return self.score_threshold

    def predict(self, images: Tensor, sizes: Tensor, keys: Tensor | None = None) -> DenseOutputs:
        pixels = self.pixels(images, sizes)
        maps = self.backbone(pixels)
        return self.head([maps[name] for name in self.in_features], pixels, keys)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.mean_boxes is not None
        entropy, misfit = dense_losses(
            self.predict(batch.student_view, batch.sizes, batch.keys), batch.labels
        )
        # The floor keeps a step with almost no boxes from making its background count many times over.
        positives = CELLS_PER_LABEL * batch.mean_boxes.clamp(min=1)
        return {
            "loss_cls": (entropy / positives).mean(),
            "loss_giou": self.box_weight * (misfit / positives).mean(),
        }

    def detections(self, images: Tensor, sizes: Tensor, min_score: float = 0.0) -> Labels:
        outputs = self.predict(images, sizes)
        logits = outputs.logits.flatten(1)
        best = logits.topk(torch.sym_min(_CANDIDATES_PER_DETECTION * self.max_detections, logits.shape[1]))
        num_classes = outputs.logits.shape[2]
        boxes = box_ops.clip(box_ops.take(outputs.boxes, best.indices // num_classes), sizes)
        scores = best.values.sigmoid()
        candidates = Labels(boxes, best.indices % num_classes, box_ops.nonempty(boxes), scores)

        passed = candidates.valid & (scores >= max(min_score, self.score_threshold))
        kept, valid = padded_nms(
            boxes, scores, candidates.classes, passed, self.nms_threshold, self.max_detections
        )
        found = candidates.map(lambda tensor: box_ops.take(tensor, kept))
        return Labels(_voted(found, candidates), found.classes, valid, found.scores).keep(valid)


def _voted(found: Labels, candidates: Labels) -> Tensor:
    """[B, D, 4]: each box as the weighted mean of its class's candidates that overlap it well."""
    overlaps = box_ops.pairwise_iou(found.boxes, candidates.boxes)
    is_voter = (overlaps > _VOTING_OVERLAP) & (found.classes[..., None] == candidates.classes[:, None])
    votes = (overlaps * candidates.weights[:, None]).square() * is_voter
    # A sum of products, since mixed precision would round the boxes in a matrix product.
    return (votes[..., None] * candidates.boxes[:, None]).sum(2) / votes.sum(2, keepdim=True).clamp(min=1e-20)
