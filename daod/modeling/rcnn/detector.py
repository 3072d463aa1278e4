"""Faster R-CNN as a trainable detector and as a teacher."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    GeneralizedRCNN,
    build_backbone,
    build_proposal_generator,
    build_roi_heads,
)
from torch import Tensor

from ...config import lookup
from ...config.checks import require_choice
from ...errors import DaodError
from ...structures import Batch, Labels
from ..detector import Detector
from ..neck import Neck, add_neck_config, build_neck, check_neck_config
from .roi_heads import BoxOutputs, PaddedROIHeads
from .rpn import AnchorLosses, AnchorOutputs, PaddedRPN
from .sampling import Samples

# Config key, Detectron2's component, and ours with the same parameters.
_COUNTERPARTS = [
    ("MODEL.META_ARCHITECTURE", "GeneralizedRCNN", "PaddedRCNN"),
    ("MODEL.PROPOSAL_GENERATOR.NAME", "RPN", "PaddedRPN"),
    ("MODEL.ROI_HEADS.NAME", "StandardROIHeads", "PaddedROIHeads"),
]
_SUPPORTED: dict[str, list[Any]] = {
    "MODEL.RPN.BBOX_REG_LOSS_TYPE": ["smooth_l1"],
    "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE": ["smooth_l1"],
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": ["ROIAlign", "ROIAlignV2"],
    "MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES": [False],
}
_LATER_LOSSES = ("USE_SIGMOID_CE", "USE_FED_LOSS")  # keys that Detectron2 gained after 0.6


def _renamed(cfg: CfgNode, renames: list[tuple[str, str, str]]) -> CfgNode:
    cfg = cfg.clone()
    for key, old, new in renames:
        if lookup(cfg, key) == old:
            cfg.merge_from_list([key, new])
    return cfg


def stock_names(cfg: CfgNode) -> CfgNode:
    """The same detector, built from Detectron2's own classes. Those have no place for DINOv2's neck."""
    if cfg.MODEL.BACKBONE.NAME == "DINOv2":
        return cfg.clone()
    return _renamed(cfg, [(key, ours, stock) for key, stock, ours in _COUNTERPARTS])


def padded_names(cfg: CfgNode) -> CfgNode:
    """The reverse of `stock_names`, for a `GeneralizedRCNN` that has only parts with counterparts."""
    has_counterparts = all(lookup(cfg, key) == stock for key, stock, _ in _COUNTERPARTS)
    supported = all(lookup(cfg, key) in choices for key, choices in _SUPPORTED.items())
    plain_losses = not any(cfg.MODEL.ROI_BOX_HEAD.get(name) for name in _LATER_LOSSES)
    return _renamed(cfg, _COUNTERPARTS[:1]) if has_counterparts and supported and plain_losses else cfg


@META_ARCH_REGISTRY.register()
class PaddedRCNN(Detector, GeneralizedRCNN):
    """Faster R-CNN on padded batches, with the arguments, weights and results of `GeneralizedRCNN`.

    Its proposal generator must be a `PaddedRPN`, and its ROI heads `PaddedROIHeads`. In a config the stock
    names select those two.

    Args:
        neck: turns a frozen DINOv2's map into a pyramid.
    """

    proposal_generator: PaddedRPN
    roi_heads: PaddedROIHeads
    add_config = staticmethod(add_neck_config)
    check_config = staticmethod(check_neck_config)

    @configurable
    def __init__(self, *, neck: Neck | None = None, **parts: Any) -> None:
        super().__init__(**parts)
        self.neck = neck

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        for key, choices in _SUPPORTED.items():
            require_choice(cfg, key, choices)
        for name in _LATER_LOSSES:
            if name in cfg.MODEL.ROI_BOX_HEAD:
                require_choice(cfg, f"MODEL.ROI_BOX_HEAD.{name}", [False])
        cfg = _renamed(cfg, _COUNTERPARTS)
        backbone = build_backbone(cfg)
        neck = build_neck(cfg, backbone, {*cfg.MODEL.RPN.IN_FEATURES, *cfg.MODEL.ROI_HEADS.IN_FEATURES})
        shapes = (neck or backbone).output_shape()
        parts = {
            "backbone": backbone,
            "neck": neck,
            "proposal_generator": build_proposal_generator(cfg, shapes),
            "roi_heads": build_roi_heads(cfg, shapes),
            "input_format": cfg.INPUT.FORMAT,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }
        for part, needed in (("proposal_generator", PaddedRPN), ("roi_heads", PaddedROIHeads)):
            if not isinstance(parts[part], needed):
                name = type(parts[part]).__name__
                raise DaodError(f"{cls.__name__} cannot train {name}: derive it from {needed.__name__}")
        return parts

    @property
    def least_score(self) -> float:
        return self.roi_heads.box_predictor.test_score_thresh

    def feature_shapes(self) -> dict[str, ShapeSpec]:
        return (self.neck or self.backbone).output_shape()

    def features(self, pixels: Tensor, visible: Tensor | None = None) -> dict[str, Tensor]:
        """The maps for the RPN and the box head, from the `pixels` that are `visible` [B, 1, H, W].

        On a frozen DINOv2 the mask hides features rather than pixels, so that cached ones serve every mask.
        """
        if self.neck is not None:
            return self.neck(self.backbone(pixels), visible)
        if visible is not None:
            pixels = (pixels * visible).contiguous(memory_format=torch.channels_last)
        return self.backbone(pixels)

    def detections(self, images: Tensor, sizes: Tensor, min_score: float = 0.0) -> Labels:
        features = self.features(self.pixels(images, sizes))
        return self.detections_from(features, self.proposal_generator.predict(features), sizes, min_score)

    def detections_from(
        self, features: dict[str, Tensor], anchors: AnchorOutputs, sizes: Tensor, min_score: float
    ) -> Labels:
        proposals = self.proposal_generator.propose(anchors, sizes)
        outputs = self.roi_heads.predict(features, proposals.boxes)
        return self.roi_heads.detect(outputs, proposals, sizes, min_score)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        rpn = self.proposal_generator
        features = self.features(self.pixels(batch.student_view, batch.sizes))
        anchors = rpn.predict(features)
        rois = self.roi_heads.sample_rois(rpn.propose(anchors, batch.sizes), batch.labels, batch.keys)
        anchor_losses = rpn.anchor_losses(anchors, batch.labels, batch.sizes, batch.keys)
        return self.supervised_losses(anchor_losses, self.roi_heads.predict(features, rois.boxes), rois)

    def supervised_losses(
        self, anchor_losses: AnchorLosses, outputs: BoxOutputs, rois: Samples
    ) -> dict[str, Tensor]:
        return {
            **self.roi_heads.supervised_losses(outputs, rois),
            "loss_rpn_cls": anchor_losses.objectness.sum(1).mean(),
            "loss_rpn_loc": anchor_losses.box.sum(1).mean(),
        }
