"""The stages and the step."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.engine import HookBase
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from ...data.streams import SOURCE, TARGET, batch_size
from ...errors import DaodError
from ...modeling import Detector
from ...modeling.dinov2 import PATCH
from ...structures import Batch
from ..method import Method, Stage, StepInputs
from ..soft_labels import softened
from .alignment import Alignment, PrepareFeatures
from .config import add_distillation_config, check_distillation_config
from .features import DinoFeatures, dinov2_in

_LEAST_VIEW = 64  # in pixels


@META_ARCH_REGISTRY.register()
class Distillation(Method):
    """Trains any detector on the labels that TEACHER.LABELLER gives the target, and on the source if any.

    The run has no teacher of its own, so the student itself is delivered.

    Args:
        streams: "target", after "source" if there is one.
        pseudo_threshold: the least score of a label.
        small_view_share, small_view_settings: the share of the steps that comes first, and its config values.
        alignment_weight, alignment_hidden: as in DISTILL.ALIGNMENT.
        stores_features: align only the target, with its whole images' features, rather than run DINOv2 on
            each batch. A CPU would spend most of a step on that.
    """

    usual_detector = "DenseDetector"
    add_config = staticmethod(add_distillation_config)
    check_config = staticmethod(check_distillation_config)

    @configurable
    def __init__(
        self,
        *,
        detector: Detector,
        streams: tuple[str, ...],
        pseudo_threshold: float,
        small_view_share: float,
        small_view_settings: dict[str, int],
        alignment_weight: float,
        alignment_hidden: int,
        stores_features: bool,
    ) -> None:
        super().__init__(detector=detector)
        self.streams = streams
        self.pseudo_threshold = pseudo_threshold
        self.small_view_share = small_view_share
        self.small_view_settings = small_view_settings
        self.alignment_weight = alignment_weight
        self.alignment_hidden = alignment_hidden
        self.stores_features = stores_features
        self.alignment: Alignment | None = None

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        if not cfg.TEACHER.LABELLER:
            raise DaodError("TEACHER.LABELLER is empty: give the trained model to distill")
        views = cfg.INPUT.VIEWS
        can_halve = views.ENABLED and views.SIZE >= 2 * _LEAST_VIEW
        return {
            **super().from_config(cfg),
            "streams": (SOURCE, TARGET) if cfg.DATASETS.TRAIN else (TARGET,),
            "pseudo_threshold": cfg.DISTILL.PSEUDO_THRESHOLD,
            "small_view_share": cfg.DISTILL.SMALL_VIEWS if can_halve else 0.0,
            "small_view_settings": {
                "INPUT.VIEWS.SIZE": views.SIZE // 2,
                "SOLVER.IMS_PER_BATCH": 4 * batch_size(cfg, SOURCE),
                "SOLVER.TARGET_IMS_PER_BATCH": 4 * batch_size(cfg, TARGET),
            },
            "alignment_weight": cfg.DISTILL.ALIGNMENT.WEIGHT,
            "alignment_hidden": cfg.DISTILL.ALIGNMENT.HIDDEN,
            "stores_features": cfg.MODEL.DEVICE == "cpu" and views.ENABLED and not views.TARGET_COUNT,
        }

    def learn_from(self, labeller: Detector) -> None:
        """If the labeller has a DINOv2, the student's map with the nearest stride is aligned with it."""
        dinov2 = dinov2_in(labeller)
        if dinov2 is None or not self.alignment_weight:
            return
        shapes = self.detector.backbone.output_shape()
        self.aligned_map = min(shapes, key=lambda name: abs(shapes[name].stride - PATCH))
        features = DinoFeatures(labeller, dinov2)
        self.alignment = Alignment(shapes[self.aligned_map], features, self.alignment_hidden)
        self.alignment.to(labeller.pixel_mean.device)

    def hooks(self) -> list[HookBase]:
        return [PrepareFeatures(self.alignment.dino_features, self.stores_features)] if self.alignment else []

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        """Small views hold the most objects per pixel. Large objects need the full size, which comes last."""
        common: dict[str, Any] = {"streams": self.streams, "fixed_labels": True, "burn_in": True}
        return [
            Stage("small views", 0, input_overrides=tuple(self.small_view_settings.items()), **common),
            Stage("distillation", round(self.small_view_share * steps), **common),
        ]

    def fixed_labels(self, detections: Tensor) -> Tensor:
        return softened(detections, self.pseudo_threshold, sure=self.pseudo_threshold)

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        """One pass for both domains, so that batch norms learn statistics that fit both."""
        batches = list(inputs.batches.values())
        if self.alignment is None:
            return self.detector.losses(Batch.cat(batches))

        # A detector does not return its backbone's maps, and a second pass would cost as much again.
        outputs: list[dict[str, Tensor]] = []
        with self.detector.backbone.register_forward_hook(lambda _, __, maps: outputs.append(maps)):
            losses = self.detector.losses(Batch.cat(batches))
        maps = outputs[0][self.aligned_map].split([len(batch) for batch in batches])
        misfits = [
            self.alignment(own, batch)
            for own, (stream, batch) in zip(maps, inputs.batches.items(), strict=True)
            if stream == TARGET or not self.stores_features
        ]
        return losses | {"loss_alignment": self.alignment_weight * torch.cat(misfits).mean()}
