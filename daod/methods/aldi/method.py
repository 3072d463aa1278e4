"""ALDI++'s training step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.engine import HookBase
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from ...modeling.method import Stage, StepInputs, weighted_losses, weights_by_loss
from ...modeling.rcnn import PaddedRCNN
from ...structures import Batch, Labels
from ..masking import Masking
from .distillation import anchor_distillation, roi_distillation
from .erasing import Erasure, erased

# The losses that each key of ALDI.LOSS_WEIGHTS scales.
_LOSSES = {
    "SUPERVISED": ["loss_cls", "loss_box_reg", "loss_rpn_cls", "loss_rpn_loc"],
    "RPN_CLS": ["loss_distill_rpn_cls"],
    "RPN_REG": ["loss_distill_rpn_loc"],
    "ROI_CLS": ["loss_distill_cls"],
    "ROI_REG": ["loss_distill_box_reg"],
}


@dataclass(frozen=True)
class _Teaching(Labels):
    """Pseudo labels with the teacher's features and anchor outputs, which saves it a second pass."""

    outputs: Any = None


class _RestartFromTeacher(HookBase):
    """The burn-in's average starts both networks."""

    def before_step(self) -> None:
        trainer = self.trainer
        if trainer.stage.pseudo_labels and trainer.iter == trainer.stage.start:
            trainer.copy_detector(trainer.teacher, trainer.student)


@META_ARCH_REGISTRY.register()
class ALDI(PaddedRCNN):
    """Faster R-CNN burnt in with strong augmentation and an average, then adapted by soft distillation."""

    @configurable
    def __init__(
        self,
        *,
        erasures: Sequence[Erasure],
        masking: Masking,
        pseudo_threshold: float,
        burn_in_batch: int,
        loss_weights: dict[str, float],
        **detector: Any,
    ) -> None:
        super().__init__(**detector)
        self.erasures, self.masking, self.burn_in_batch = erasures, masking, burn_in_batch
        self.pseudo_threshold, self.loss_weights = pseudo_threshold, loss_weights

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        aldi = cfg.ALDI
        return {
            **super().from_config(cfg),
            "erasures": aldi.ERASURES,
            "masking": Masking("single", aldi.MASK.PATCH_SIZES, aldi.MASK.RATIO),
            "pseudo_threshold": aldi.PSEUDO_THRESHOLD,
            "burn_in_batch": aldi.BURN_IN_IMS_PER_BATCH or cfg.SOLVER.IMS_PER_BATCH,
            "loss_weights": weights_by_loss(aldi.LOSS_WEIGHTS, _LOSSES),
        }

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        return [
            Stage("averaged burn-in", 0, input_overrides=(("SOLVER.IMS_PER_BATCH", self.burn_in_batch),)),
            Stage("distillation", burn_in, loads_target=True, pseudo_labels=True),
        ]

    def hooks(self) -> list[HookBase]:
        return [_RestartFromTeacher()]

    def pseudo_labels(self, teacher: PaddedRCNN, target: Batch) -> Labels:
        """They only steer the sampling of anchors and ROIs."""
        features = teacher.backbone(teacher.pixels(target.images, target.sizes))
        anchors = teacher.proposal_generator.predict(features)
        found = teacher.detections_from(features, anchors, target.sizes, self.pseudo_threshold)
        return _Teaching(**vars(found), outputs=(features, anchors))

    def target_views(self, target: Batch) -> dict[str, Tensor]:
        return {"masked": target.student_view * self.masking(target.keys, *target.images.shape[2:])[0]}

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        source, target = inputs.source, inputs.target
        images = erased(source, self.erasures)
        if target is None:  # the weights only share a step out between the domains
            unshared = self.loss_weights | dict.fromkeys(_LOSSES["SUPERVISED"], 1.0)
            return weighted_losses(self.labelled_losses(images, source), unshared)
        assert isinstance(target.labels, _Teaching) and isinstance(inputs.teacher, PaddedRCNN)

        rpn, heads, first = self.proposal_generator, self.roi_heads, len(source)
        images = torch.cat([images, self.target_views(target)["masked"]])
        sizes, keys = torch.cat([source.sizes, target.sizes]), torch.cat([source.keys, target.keys])
        features = self.backbone(self.pixels(images, sizes))
        anchors = rpn.predict(features)
        rois = heads.sample_rois(
            rpn.propose(anchors, sizes), Labels.cat([source.labels, target.labels]), keys
        )
        outputs = heads.predict(features, rois.boxes)
        anchor_losses = rpn.anchor_losses(anchors[:first], source.labels, source.sizes, source.keys)
        losses = self.supervised_losses(anchor_losses, outputs[:first], rois[:first])

        taught_features, taught_anchors = target.labels.outputs
        with torch.no_grad():
            taught = inputs.teacher.roi_heads.predict(taught_features, rois.boxes[first:])
        samples = rpn.sample_anchors(anchors.anchors, target.labels, target.sizes, target.keys)
        losses |= anchor_distillation(anchors[first:], taught_anchors, samples)
        losses |= roi_distillation(outputs[first:], taught, rois.valid[first:])
        return weighted_losses(losses, self.loss_weights)
