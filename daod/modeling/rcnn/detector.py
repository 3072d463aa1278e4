"""Faster R-CNN as a trainable detector and as a teacher."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, GeneralizedRCNN
from torch import Tensor

from ...config import lookup, require_choice
from ...errors import DaodError
from ...structures import Batch, Labels
from ..method import Method, StepInputs, normalise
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


def _renamed(cfg: CfgNode, renames: list[tuple[str, str, str]]) -> CfgNode:
    cfg = cfg.clone()
    for key, old, new in renames:
        if lookup(cfg, key) == old:
            cfg.merge_from_list([key, new])
    return cfg


def stock_names(cfg: CfgNode) -> CfgNode:
    """The same detector, built from Detectron2's own classes."""
    return _renamed(cfg, [(key, ours, stock) for key, stock, ours in _COUNTERPARTS])


@META_ARCH_REGISTRY.register()
class PaddedRCNN(Method, GeneralizedRCNN):
    """`GeneralizedRCNN` trained on padded batches. Its weights and its inference are the stock model's."""

    detector_architecture = "PaddedRCNN"
    backbone: Backbone
    device: torch.device
    input_format: str
    pixel_mean: Tensor
    proposal_generator: PaddedRPN
    roi_heads: PaddedROIHeads
    inference = GeneralizedRCNN.inference

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        for key, choices in _SUPPORTED.items():
            require_choice(cfg, key, choices)
        for name in ("USE_SIGMOID_CE", "USE_FED_LOSS"):  # keys that Detectron2 gained after 0.6
            if name in cfg.MODEL.ROI_BOX_HEAD:
                require_choice(cfg, f"MODEL.ROI_BOX_HEAD.{name}", [False])
        parts = super().from_config(_renamed(cfg, _COUNTERPARTS))
        for part, needed in (("proposal_generator", PaddedRPN), ("roi_heads", PaddedROIHeads)):
            if not isinstance(parts[part], needed):
                name = type(parts[part]).__name__
                raise DaodError(f"{cls.__name__} cannot train {name}: derive it from {needed.__name__}")
        return parts

    def pixels(self, images: Tensor, sizes: Tensor) -> Tensor:
        return normalise(self, images, sizes)

    def detections(self, images: Tensor, sizes: Tensor, min_score: float = 0.0) -> Labels:
        """Padded detections in padded RGB images, in their own pixels."""
        features = self.backbone(self.pixels(images, sizes))
        return self.detections_from(features, self.proposal_generator.predict(features), sizes, min_score)

    def detections_from(
        self, features: dict[str, Tensor], anchors: AnchorOutputs, sizes: Tensor, min_score: float
    ) -> Labels:
        proposals = self.proposal_generator.propose(anchors, sizes)
        outputs = self.roi_heads.predict(features, proposals.boxes)
        return self.roi_heads.detect(outputs, proposals, sizes, min_score)

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        return self.labelled_losses(inputs.source.student_view, inputs.source)

    def labelled_losses(self, images: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Faster R-CNN's four losses for a view of a batch, against its labels or pseudo labels."""
        rpn, features = self.proposal_generator, self.backbone(self.pixels(images, batch.sizes))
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
