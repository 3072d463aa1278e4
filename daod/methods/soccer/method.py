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
from ...modeling.detector import in_format
from ...modeling.rcnn import PaddedRCNN
from ...modeling.rcnn.rpn import Proposals
from ...structures import Batch, Labels
from ..edges import ignoring_cut
from ..masking import Masking
from ..method import Method, Stage, StepInputs
from ..mrt.thresholds import Thresholds, ThresholdUpdate
from ..weighting import weighted_losses, weights_by_loss
from .alignment import Alignment, ImageDiscriminator, InstanceDiscriminator
from .config import add_soccer_config, check_soccer_config
from .huber import MovingHuber, SigmaUpdate
from .inter import PairCount, PairLog, differentiable_detections, inter_losses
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
# Each class's δ moves a fifth of the way to its goal every so many steps.
_THRESHOLD_PERIOD = 20
_THRESHOLD_MOMENTUM = 0.8
_LEAST_THRESHOLD = 0.3


@META_ARCH_REGISTRY.register()
class SOCCER(Method):
    """Adapts Faster R-CNN by SADA alignment and by consistency between masked views of the target.

    Args:
        alignment: SADA's discriminators.
        masking: draws the target's views.
        loss_weights: by loss name. A part whose weights are all zero is not run.
        pseudo_threshold: δ, the least score of a pseudo label.
        class_thresholds: each class's own δ, up to `pseudo_threshold`, and the scores to ignore; if any.
        on_views: whether the target comes as views, whose edges cut objects.
        inter_iou: τ, the overlap at which two views' detections form an Inter-CCR pair.
        inter_detections: how many detections per view may be paired.
        inter_background: whether those whose best class is the background are among them.
        inter_min_pairs: the least number that an image's Inter-CCR losses are divided by.
        min_sigma: the floor of the Huber loss's σ.
    """

    detector: PaddedRCNN
    needed_detector = PaddedRCNN
    add_config = staticmethod(add_soccer_config)
    check_config = staticmethod(check_soccer_config)

    @configurable
    def __init__(
        self,
        *,
        detector: PaddedRCNN,
        alignment: Alignment,
        masking: Masking,
        loss_weights: dict[str, float],
        pseudo_threshold: float,
        class_thresholds: Thresholds | None,
        on_views: bool,
        inter_iou: float,
        inter_detections: int,
        inter_background: bool,
        inter_min_pairs: int,
        min_sigma: float,
    ) -> None:
        super().__init__(detector=detector)
        self.loss_weights = {name: weight for name, weight in loss_weights.items() if weight}
        self.alignment = alignment.requires_grad_(self._uses("adv"))
        self.masking = masking
        self.pseudo_threshold = pseudo_threshold
        self.class_thresholds = class_thresholds
        self.on_views = on_views
        self.inter_iou = inter_iou
        self.inter_detections = inter_detections
        self.inter_background = inter_background
        self.inter_min_pairs = inter_min_pairs
        self.inter_pairs = PairCount()
        self.intra_huber = MovingHuber(min_sigma)
        self.inter_huber = MovingHuber(min_sigma)
        self.num_views = masking.views if self._uses("intra") or self._uses("inter") else 0
        if self._uses("inter") and masking.views < 2:
            raise DaodError("Inter-CCR needs two views: set SOCCER.LOSS_WEIGHTS.INTER_CLS and INTER_REG to 0")

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        detector = super().from_config(cfg)["detector"]
        soccer = cfg.SOCCER
        sada = cfg.SOCCER.ALIGNMENT
        shapes = detector.feature_shapes()
        roi_heads = detector.roi_heads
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
            "detector": detector,
            "alignment": alignment,
            "masking": Masking(soccer.MASK.MODE, soccer.MASK.PATCH_SIZES, soccer.MASK.RATIO),
            "loss_weights": weights_by_loss(soccer.LOSS_WEIGHTS, _LOSSES),
            "pseudo_threshold": soccer.PSEUDO_THRESHOLD,
            "class_thresholds": _class_thresholds(soccer, roi_heads.num_classes),
            "on_views": cfg.INPUT.VIEWS.ENABLED,
            "inter_iou": soccer.INTER_IOU,
            "inter_detections": soccer.INTER_DETECTIONS,
            "inter_background": soccer.INTER_BACKGROUND,
            "inter_min_pairs": soccer.INTER_MIN_PAIRS,
            "min_sigma": soccer.MIN_SIGMA,
        }

    def _uses(self, part: str) -> bool:
        return any(name.startswith(f"loss_{part}_") for name in self.loss_weights)

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        masks = self.num_views > 0
        streams = ("source", "target") if masks or self._uses("adv") else ("source",)
        adaptation = Stage("adaptation", burn_in, streams, pseudo_labels=masks, cost=2.0 + self.num_views)
        return [Stage("burn-in", 0, burn_in=True), adaptation]

    def hooks(self) -> list[HookBase]:
        hooks: list[HookBase] = [SigmaUpdate({"intra": self.intra_huber, "inter": self.inter_huber})]
        if self._uses("inter"):
            hooks.append(PairLog())
        if self.class_thresholds is not None:
            hooks.append(ThresholdUpdate(self.class_thresholds, lambda steps: steps % _THRESHOLD_PERIOD == 0))
        return hooks

    def pseudo_labels(self, teacher: PaddedRCNN, target: Batch) -> Labels:
        if self.class_thresholds is None:
            labels = teacher.detections(target.images, target.sizes, self.pseudo_threshold)
        else:
            labels = self.class_thresholds.pseudo_labels(teacher.detections(target.images, target.sizes))
        return ignoring_cut(labels, target.sizes) if self.on_views else labels

    def target_views(self, target: Batch) -> dict[str, Tensor]:
        mean = in_format(self.detector.pixel_mean, self.detector.input_format).byte()
        masks = self.masking(target.keys, *target.images.shape[2:])[: self.num_views]
        return {f"view {n}": torch.where(mask, target.student_view, mean) for n, mask in enumerate(masks, 1)}

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        source = inputs.source
        target = inputs.target
        losses = self.detector.losses(source) if target is None else self._adaptation_losses(source, target)
        return weighted_losses(losses, self.loss_weights)

    def _stacked_inputs(self, source: Batch, target: Batch) -> tuple[Tensor, Tensor, Tensor, Labels]:
        """Pixels, sizes, keys and labels: of the plain target (for SADA), the source and each view."""
        normalise = self.detector.pixels
        parts = []
        if self._uses("adv"):  # without labels, its ROIs are a uniform sample of its proposals
            unlabelled = Labels.empty(len(target), target.sizes.device)
            parts.append((normalise(target.images, target.sizes), target.sizes, target.keys, unlabelled))
        parts.append((normalise(source.student_view, source.sizes), source.sizes, source.keys, source.labels))
        if self.num_views:
            whole = normalise(target.student_view, target.sizes)
            for view in range(self.num_views):
                view_keys = fold_in(target.keys, f"view {view}")
                parts.append((whole, target.sizes, view_keys, target.labels.hardened()))
        pixels, sizes, keys, labels = zip(*parts, strict=True)
        return torch.cat(pixels), torch.cat(sizes), torch.cat(keys), Labels.cat(labels)

    def _adaptation_losses(self, source: Batch, target: Batch) -> dict[str, Tensor]:
        rpn = self.detector.proposal_generator
        heads = self.detector.roi_heads
        pixels, sizes, keys, labels = self._stacked_inputs(source, target)
        start = len(target) if self._uses("adv") else 0
        end = start + len(source)  # the source is rows start to end; the views follow

        masks = self.masking(target.keys, *pixels.shape[2:])[: self.num_views].flatten(0, 1)
        visible = torch.cat([masks.new_ones(end, *masks.shape[1:]), masks])
        features = self.detector.features(pixels.contiguous(memory_format=torch.channels_last), visible)
        anchors = rpn.predict(features)
        proposals = rpn.propose(anchors, sizes)
        rois = heads.sample_rois(proposals, labels, keys)
        outputs = heads.predict(features, rois.boxes)
        anchor_losses = rpn.anchor_losses(anchors[start:], labels[start:], sizes[start:], keys[start:])

        # Two slices would each fill a whole map with zeros for their gradient.
        unmasked = {}
        masked = {}
        for name, level in features.items():
            unmasked[name], masked[name] = level.split([end, len(level) - end])

        losses = self.detector.supervised_losses(
            anchor_losses[: len(source)], outputs[start:end], rois[start:end]
        )
        if self.class_thresholds is not None:
            objects = rois[start:end]
            scores = (-heads.class_losses(outputs[start:end], objects)).exp()
            self.class_thresholds.count(scores, objects.label_classes, objects.positive)
        if self._uses("adv"):
            is_source = torch.arange(end, device=sizes.device) >= start
            losses |= self.alignment(
                unmasked, heads, outputs.features[:end], rois[:end], is_source, keys[:end]
            )
        if self._uses("intra"):
            views = anchor_losses[len(source) :], outputs[end:], rois[end:]
            losses |= intra_losses(*views, heads, self.intra_huber, self.num_views)
        if self._uses("inter"):
            losses |= self._inter_losses(masked, proposals[end:], labels.valid[end:].any(1))
        return losses

    def _inter_losses(
        self, features: dict[str, Tensor], proposals: Proposals, has_pseudo_labels: Tensor
    ) -> dict[str, Tensor]:
        heads = self.detector.roi_heads
        as_in_testing = self.detector.proposal_generator.post_nms_topk[False]
        proposals = replace(proposals, valid=proposals.valid & has_pseudo_labels[:, None])
        proposals = proposals.map(lambda tensor: tensor[:, :as_in_testing])
        found = differentiable_detections(
            heads, features, proposals, self.inter_detections, self.inter_background
        )
        first, second = found.chunks(2)
        return inter_losses(
            first,
            second,
            self.inter_iou,
            heads.box_weights,
            self.inter_huber,
            self.inter_min_pairs,
            self.inter_pairs,
        )


def _class_thresholds(soccer: CfgNode, classes: int) -> Thresholds | None:
    """MRT's rule, with SOCCER's δ as the upper bound."""
    if not soccer.THRESHOLD_SCALE and soccer.DOUBTFUL_THRESHOLD == 1:
        return None
    high = soccer.PSEUDO_THRESHOLD
    low = min(_LEAST_THRESHOLD, high) if soccer.THRESHOLD_SCALE else high
    return Thresholds(
        classes, high, _THRESHOLD_MOMENTUM, soccer.THRESHOLD_SCALE, low, high, soccer.DOUBTFUL_THRESHOLD
    )
