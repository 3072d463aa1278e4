"""ALDI++'s training step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.engine import HookBase
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.utils import comm
from torch import Tensor

from ...config.checks import require_even_split
from ...modeling.rcnn import PaddedRCNN
from ...structures import Batch, Labels
from ..edges import ignoring_cut
from ..masking import Masking
from ..method import Method, Stage, StepInputs
from ..weighting import weighted_losses, weights_by_loss
from .config import add_aldi_config, check_aldi_config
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
            trainer.student.detector.load_state_dict(trainer.teacher.state_dict())


@META_ARCH_REGISTRY.register()
class ALDI(Method):
    """Burns Faster R-CNN in with strong augmentation and an average, then adapts it by soft distillation.

    Args:
        erasures: rectangles of noise on the source.
        masking: black patches on the target.
        pseudo_threshold: the least score of the detections that steer the sampling of anchors and ROIs.
        min_positives: the least number that an image's RPN box loss is divided by.
        burn_in_batch: source images per step of the burn-in.
        on_views: whether the target comes as views, whose edges cut objects.
        loss_weights: by loss name, after the burn-in.
    """

    detector: PaddedRCNN
    needed_detector = PaddedRCNN
    add_config = staticmethod(add_aldi_config)
    check_config = staticmethod(check_aldi_config)

    @configurable
    def __init__(
        self,
        *,
        detector: PaddedRCNN,
        erasures: Sequence[Erasure],
        masking: Masking,
        pseudo_threshold: float,
        min_positives: int,
        burn_in_batch: int,
        on_views: bool,
        loss_weights: dict[str, float],
    ) -> None:
        super().__init__(detector=detector)
        self.erasures = erasures
        self.masking = masking
        self.pseudo_threshold = pseudo_threshold
        self.min_positives = min_positives
        self.burn_in_batch = burn_in_batch
        self.on_views = on_views
        self.loss_weights = loss_weights

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        require_even_split(cfg, "ALDI.BURN_IN_IMS_PER_BATCH", comm.get_world_size())
        aldi = cfg.ALDI
        return {
            **super().from_config(cfg),
            "erasures": aldi.ERASURES,
            "masking": Masking("single", aldi.MASK.PATCH_SIZES, aldi.MASK.RATIO),
            "pseudo_threshold": aldi.PSEUDO_THRESHOLD,
            "min_positives": aldi.MIN_POSITIVES,
            "burn_in_batch": aldi.BURN_IN_IMS_PER_BATCH or cfg.SOLVER.IMS_PER_BATCH,
            "on_views": cfg.INPUT.VIEWS.ENABLED,
            "loss_weights": weights_by_loss(aldi.LOSS_WEIGHTS, _LOSSES),
        }

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        return [
            Stage("averaged burn-in", 0, input_overrides=(("SOLVER.IMS_PER_BATCH", self.burn_in_batch),)),
            Stage("distillation", burn_in, ("source", "target"), pseudo_labels=True, cost=2.4),
        ]

    def hooks(self) -> list[HookBase]:
        return [_RestartFromTeacher()]

    def pseudo_labels(self, teacher: PaddedRCNN, target: Batch) -> Labels:
        """They only steer the sampling of anchors and ROIs."""
        features = teacher.features(teacher.pixels(target.images, target.sizes))
        anchors = teacher.proposal_generator.predict(features)
        found = teacher.detections_from(features, anchors, target.sizes, self.pseudo_threshold)
        if self.on_views:
            found = ignoring_cut(found, target.sizes)
        return _Teaching(**vars(found.hardened()), outputs=(features, anchors))

    def target_views(self, target: Batch) -> dict[str, Tensor]:
        return {"masked": target.student_view * self._visible(target)}

    def _visible(self, target: Batch) -> Tensor:
        return self.masking(target.keys, *target.images.shape[2:])[0]

    def _features(self, source_images: Tensor, target: Batch, sizes: Tensor) -> dict[str, Tensor]:
        """Of the source, then of the masked target. Where masks hide pixels, they are black."""
        detector = self.detector
        if detector.neck is None:
            images = torch.cat([source_images, self.target_views(target)["masked"]])
            return detector.features(detector.pixels(images, sizes))
        images = torch.cat([source_images, target.student_view])
        visible = torch.cat([torch.ones_like(source_images[:, :1], dtype=torch.bool), self._visible(target)])
        return detector.features(detector.pixels(images, sizes), visible)

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        source = inputs.source
        target = inputs.target
        images = erased(source, self.erasures)
        if target is None:  # the weights only share a step out between the domains
            unshared = self.loss_weights | dict.fromkeys(_LOSSES["SUPERVISED"], 1.0)
            return weighted_losses(self.detector.losses(replace(source, strong=images)), unshared)
        assert isinstance(target.labels, _Teaching) and isinstance(inputs.teacher, PaddedRCNN)

        rpn = self.detector.proposal_generator
        heads = self.detector.roi_heads
        first = len(source)  # the target's first row
        sizes = torch.cat([source.sizes, target.sizes])
        keys = torch.cat([source.keys, target.keys])
        features = self._features(images, target, sizes)
        anchors = rpn.predict(features)
        rois = heads.sample_rois(
            rpn.propose(anchors, sizes), Labels.cat([source.labels, target.labels]), keys
        )
        outputs = heads.predict(features, rois.boxes)
        anchor_losses = rpn.anchor_losses(anchors[:first], source.labels, source.sizes, source.keys)
        losses = self.detector.supervised_losses(anchor_losses, outputs[:first], rois[:first])

        taught_features, taught_anchors = target.labels.outputs
        with torch.no_grad():
            taught = inputs.teacher.roi_heads.predict(taught_features, rois.boxes[first:])
        samples = rpn.sample_anchors(anchors.anchors, target.labels, target.sizes, target.keys)
        losses |= anchor_distillation(anchors[first:], taught_anchors, samples, self.min_positives)
        losses |= roi_distillation(outputs[first:], taught, rois.valid[first:])
        return weighted_losses(losses, self.loss_weights)
