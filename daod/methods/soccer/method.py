"""SOCCER's training step (Eq. 15)."""

from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.engine import HookBase
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from ...errors import DaodError
from ...layers import fold_in
from ...modeling.method import Stage, StepInputs, in_format, weighted_losses, weights_by_loss
from ...modeling.rcnn import PaddedRCNN
from ...modeling.rcnn.rpn import Proposals
from ...structures import Batch, Labels
from ..masking import Masking
from .alignment import Alignment, ImageDiscriminator, InstanceDiscriminator
from .huber import MovingHuber, SigmaUpdate
from .inter import differentiable_detections, inter_losses
from .intra import intra_losses

# The losses that each key of SOCCER.LOSS_WEIGHTS scales.
_LOSSES = {
    "SUPERVISED": ["loss_cls", "loss_box_reg", "loss_rpn_cls", "loss_rpn_loc"],
    "INTRA_CLS": ["loss_intra_cls", "loss_intra_rpn_cls"],
    "INTRA_REG": ["loss_intra_box_reg", "loss_intra_rpn_loc"],
    "INTER_CLS": ["loss_inter_cls"],
    "INTER_REG": ["loss_inter_reg"],
    "ADV_IMAGE": ["loss_adv_image"],
    "ADV_INSTANCE": ["loss_adv_instance"],
    "ADV_CONSISTENCY": ["loss_adv_consistency"],
}


@META_ARCH_REGISTRY.register()
class SOCCER(PaddedRCNN):
    """Faster R-CNN adapted by SADA alignment and by consistency between masked target views."""

    @configurable
    def __init__(
        self,
        *,
        alignment: Alignment,
        masking: Masking,
        loss_weights: dict[str, float],
        pseudo_threshold: float,
        inter_iou: float,
        inter_detections: int,
        min_sigma: float,
        **detector: Any,
    ) -> None:
        """`loss_weights` maps loss names to weights. A part whose weights are all zero is not run."""
        super().__init__(**detector)
        self.loss_weights = {name: weight for name, weight in loss_weights.items() if weight}
        self.alignment = alignment.requires_grad_(self._uses("adv"))
        self.masking = masking
        self.pseudo_threshold = pseudo_threshold
        self.inter_iou, self.inter_detections = inter_iou, inter_detections
        self.intra_huber, self.inter_huber = MovingHuber(min_sigma), MovingHuber(min_sigma)
        self.num_views = masking.views if self._uses("intra") or self._uses("inter") else 0
        if self._uses("inter") and masking.views < 2:
            raise DaodError("Inter-CCR needs two views: set SOCCER.LOSS_WEIGHTS.INTER_CLS and INTER_REG to 0")

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        detector, soccer, sada = super().from_config(cfg), cfg.SOCCER, cfg.SOCCER.ALIGNMENT
        shapes, roi_heads = detector["backbone"].output_shape(), detector["roi_heads"]
        levels = {*cfg.MODEL.RPN.IN_FEATURES, *roi_heads.in_features}
        channels = {name: shape.channels for name, shape in shapes.items() if name in levels}
        roi_channels = roi_heads.box_predictor.cls_score.in_features
        alignment = Alignment(
            ImageDiscriminator(channels, sada.IMAGE_HIDDEN),
            InstanceDiscriminator(len(roi_heads.in_features), roi_channels, sada.INSTANCE_HIDDEN),
            sada.IMAGE_REVERSAL,
            sada.INSTANCE_REVERSAL,
            sada.CONSISTENCY_GRADIENT,
        )
        return {
            **detector,
            "alignment": alignment,
            "masking": Masking(soccer.MASK.MODE, soccer.MASK.PATCH_SIZES, soccer.MASK.RATIO),
            "loss_weights": weights_by_loss(soccer.LOSS_WEIGHTS, _LOSSES),
            "pseudo_threshold": soccer.PSEUDO_THRESHOLD,
            "inter_iou": soccer.INTER_IOU,
            "inter_detections": soccer.INTER_DETECTIONS,
            "min_sigma": soccer.MIN_SIGMA,
        }

    def _uses(self, part: str) -> bool:
        return any(name.startswith(f"loss_{part}_") for name in self.loss_weights)

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        masks = self.num_views > 0
        adaptation = Stage("adaptation", burn_in, masks or self._uses("adv"), pseudo_labels=masks)
        return [Stage("burn-in", 0, burn_in=True), adaptation]

    def hooks(self) -> list[HookBase]:
        return [SigmaUpdate({"intra": self.intra_huber, "inter": self.inter_huber})]

    def pseudo_labels(self, teacher: PaddedRCNN, target: Batch) -> Labels:
        return teacher.detections(target.images, target.sizes, self.pseudo_threshold)

    def target_views(self, target: Batch) -> dict[str, Tensor]:
        mean = in_format(self.pixel_mean, self.input_format).byte()
        masks = self.masking(target.keys, *target.images.shape[2:])[: self.num_views]
        return {f"view {n}": torch.where(mask, target.student_view, mean) for n, mask in enumerate(masks, 1)}

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        source, target = inputs.source, inputs.target
        losses = super().losses(inputs) if target is None else self._adaptation_losses(source, target)
        return weighted_losses(losses, self.loss_weights)

    def _rows(self, source: Batch, target: Batch) -> list[tuple[Tensor, Tensor, Tensor, Labels]]:
        """Pixels, sizes, keys and labels of the plain target (for SADA), the source and each view."""
        rows = [(self.pixels(source.student_view, source.sizes), source.sizes, source.keys, source.labels)]
        if self._uses("adv"):  # without labels, its ROIs are a uniform sample of its proposals
            unlabelled = Labels.empty(len(target), self.device)
            rows.insert(0, (self.pixels(target.images, target.sizes), target.sizes, target.keys, unlabelled))
        if self.num_views:
            pixels = self.pixels(target.student_view, target.sizes)
            for view, mask in enumerate(self.masking(target.keys, *pixels.shape[2:])):
                rows.append(
                    (pixels * mask, target.sizes, fold_in(target.keys, f"view {view}"), target.labels)
                )
        return rows

    def _adaptation_losses(self, source: Batch, target: Batch) -> dict[str, Tensor]:
        rpn, heads = self.proposal_generator, self.roi_heads
        *tensors, row_labels = zip(*self._rows(source, target), strict=True)
        (pixels, sizes, keys), labels = (torch.cat(parts) for parts in tensors), Labels.cat(row_labels)
        start = len(target) if self._uses("adv") else 0
        end = start + len(source)  # the source is rows start to end; the views follow

        features = self.backbone(pixels.contiguous(memory_format=torch.channels_last))
        anchors = rpn.predict(features)
        proposals = rpn.propose(anchors, sizes)
        rois = heads.sample_rois(proposals, labels, keys)
        outputs = heads.predict(features, rois.boxes)
        anchor_losses = rpn.anchor_losses(anchors[start:], labels[start:], sizes[start:], keys[start:])

        # Two slices would each fill a whole map with zeros for their gradient.
        parts = {name: level.split([end, len(level) - end]) for name, level in features.items()}
        losses = self.supervised_losses(anchor_losses[: len(source)], outputs[start:end], rois[start:end])
        if self._uses("adv"):
            unmasked = {name: before for name, (before, _) in parts.items()}
            is_source = torch.arange(end, device=self.device) >= start
            losses |= self.alignment(
                unmasked, heads, outputs.features[:end], rois[:end], is_source, keys[:end]
            )
        if self._uses("intra"):
            views = anchor_losses[len(source) :], outputs[end:], rois[end:]
            losses |= intra_losses(*views, heads, self.intra_huber, self.num_views)
        if self._uses("inter"):
            masked = {name: after for name, (_, after) in parts.items()}
            losses |= self._inter_losses(masked, proposals[end:], labels.valid[end:].any(1))
        return losses

    def _inter_losses(
        self, features: dict[str, Tensor], proposals: Proposals, has_pseudo_labels: Tensor
    ) -> dict[str, Tensor]:
        as_in_testing = self.proposal_generator.post_nms_topk[False]
        proposals = replace(proposals, valid=proposals.valid & has_pseudo_labels[:, None])
        proposals = proposals.map(lambda tensor: tensor[:, :as_in_testing])
        found = differentiable_detections(self.roi_heads, features, proposals, self.inter_detections)
        first, second = found.chunks(2)
        return inter_losses(first, second, self.inter_iou, self.roi_heads.box_weights, self.inter_huber)
