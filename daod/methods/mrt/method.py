"""MRT's training step."""

from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.engine import HookBase
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from ...errors import DaodError
from ...modeling.detr import DeformableDETR
from ...modeling.detr.pyramid import Pyramid
from ...structures import Batch, Labels
from ..method import Method, Stage, StepInputs, detector_config
from ..weighting import weighted_losses, weights_by_loss
from .autoencoder import MaskedAutoencoder
from .config import add_mrt_config, check_mrt_config
from .discriminators import Discriminators, domain_loss
from .hooks import SelectiveRetraining, StageChanges
from .schedule import Schedule
from .thresholds import Thresholds, ThresholdUpdate

# The losses that each key of MRT.LOSS_WEIGHTS scales.
_LOSSES = {
    "SUPERVISED": ["loss_class", "loss_l1", "loss_giou"],
    "PSEUDO_CLASS": ["loss_pseudo_class"],
    "PSEUDO_BOX": ["loss_pseudo_l1", "loss_pseudo_giou"],
    "ADV_BACKBONE": ["loss_adv_backbone"],
    "ADV_ENCODER": ["loss_adv_encoder"],
    "ADV_DECODER": ["loss_adv_decoder"],
}


@META_ARCH_REGISTRY.register()
class MRT(Method):
    """Trains Deformable DETR on the source, then with a masked autoencoder, then by its own teacher.

    Args:
        schedule: when the stages and events happen.
        mae_data: whose features the autoencoder rebuilds: "target", "source" or "both".
        thresholds: each class's least score for a pseudo label; they move if `dynamic_thresholds`.
        retraining: the hook that resets parts of the student, if any.
        pseudo_nms_iou: the overlap above which the worse of two pseudo labels is dropped.
        loss_weights: by loss name. A discriminator whose weight is zero is not run.
    """

    detector: DeformableDETR
    usual_detector = "DeformableDETR"
    needed_detector = DeformableDETR
    add_config = staticmethod(add_mrt_config)
    check_config = staticmethod(check_mrt_config)

    @configurable
    def __init__(
        self,
        *,
        detector: DeformableDETR,
        schedule: Schedule,
        mae: MaskedAutoencoder,
        mae_data: str,
        discriminators: Discriminators,
        thresholds: Thresholds,
        dynamic_thresholds: bool,
        retraining: SelectiveRetraining | None,
        pseudo_nms_iou: float,
        loss_weights: dict[str, float],
    ) -> None:
        super().__init__(detector=detector)
        self.schedule = schedule
        self.mae = mae
        self.mae_data = mae_data
        self.discriminators = discriminators
        self.retraining = retraining
        self.thresholds = thresholds
        self.dynamic_thresholds = dynamic_thresholds
        self.pseudo_nms_iou = pseudo_nms_iou
        self.loss_weights = {name: weight for name, weight in loss_weights.items() if weight}

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        if cfg.TEACHER.BURN_IN or not sum(cfg.MRT.STAGES.EPOCHS):
            raise DaodError("MRT's stages are set by MRT.STAGES.EPOCHS, not all 0; TEACHER.BURN_IN must be 0")
        plain = detector_config(cfg)
        detector_class = META_ARCH_REGISTRY.get(plain.MODEL.META_ARCHITECTURE)
        parts = detector_class.from_config(plain)  # the branches take their shapes from these
        sizes = parts["sizes"]
        maps = parts["in_features"]
        channels = (parts["neck"] or parts["backbone"]).output_shape()[maps[-1]].channels
        mrt = cfg.MRT
        mae = mrt.MAE
        delta = mrt.THRESHOLD
        retrain = mrt.RETRAIN
        retraining = SelectiveRetraining(retrain.PERIOD, retrain.PARTS, retrain.WEIGHTS)
        return {
            "schedule": Schedule(cfg, cfg.SOLVER.MAX_ITER),
            "mae": MaskedAutoencoder(sizes, mae.LAYERS, mae.QUERY_GRID, len(maps) - 1, channels, mae.RATIO),
            "mae_data": mae.DATA,
            "discriminators": Discriminators(channels, sizes.width, sizes.levels),
            "detector": detector_class(**parts),
            "thresholds": Thresholds(
                parts["num_classes"],
                delta.START,
                delta.MOMENTUM,
                delta.SCALE,
                delta.MIN,
                delta.MAX,
                delta.DOUBTFUL,
            ),
            "dynamic_thresholds": delta.DYNAMIC,
            "retraining": retraining if retrain.PERIOD else None,
            "pseudo_nms_iou": mrt.PSEUDO_NMS_IOU,
            "loss_weights": weights_by_loss(mrt.LOSS_WEIGHTS, _LOSSES),
        }

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        self.schedule = replace(self.schedule, steps=steps)
        return self.schedule.stages()

    def hooks(self) -> list[HookBase]:
        update = ThresholdUpdate(self.thresholds, lambda steps: self.schedule.ends_period(steps, epochs=1))
        return [StageChanges(), update if self.dynamic_thresholds else None, self.retraining]

    def variant(self, step: int) -> float:
        return self.schedule.mae_weight(step)

    def pseudo_labels(self, teacher: DeformableDETR, target: Batch) -> Labels:
        return self.thresholds.select(*teacher.detect(target.images, target.sizes), self.pseudo_nms_iou)

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        batches = [inputs.source] if inputs.target is None else [inputs.source, inputs.target]
        sizes = torch.cat([batch.sizes for batch in batches])
        last_map, pyramid = self.detector.embed(torch.cat([batch.student_view for batch in batches]), sizes)
        labelled = batches if inputs.stage.pseudo_labels else batches[:1]
        count = sum(map(len, labelled))

        losses = {}
        mae_weight = self.schedule.mae_weight(inputs.step)
        if mae_weight:  # the masked images join the encoder's one pass
            sources = len(inputs.source)
            domains = {"source": slice(sources), "target": slice(sources, None), "both": slice(None)}
            rows = domains[self.mae_data]
            masked = self.mae.mask(pyramid[rows], torch.cat([batch.keys for batch in batches])[rows])
            memory = self.detector.encoder(pyramid[:count].followed_by(masked))
            losses["loss_mae"] = self.mae(memory[count:], last_map[rows]).mean()
        else:
            memory = self.detector.encoder(pyramid[:count])
        losses |= self._detection_losses(last_map, memory[:count], labelled, sizes[:count])
        return weighted_losses(losses, self.loss_weights | {"loss_mae": mae_weight})

    def _detection_losses(
        self, last_map: Tensor, memory: Pyramid, batches: list[Batch], sizes: Tensor
    ) -> dict[str, Tensor]:
        """For the source, and while teaching also for the target, which follows it in `batches`."""
        criterion = self.detector.criterion
        queries, predictions = self.detector.decode(memory)
        per_image = criterion(predictions, Labels.cat([batch.labels.hardened() for batch in batches]), sizes)
        sources = len(batches[0])
        supervised = criterion.weighted(per_image, slice(sources), batches[0].mean_boxes)
        losses = {f"loss_{name}": loss for name, loss in supervised.items()}
        if len(batches) == 1:
            return losses

        pseudo = criterion.weighted(per_image, slice(sources, None), batches[1].mean_boxes)
        losses |= {f"loss_pseudo_{name}": loss for name, loss in pseudo.items()}
        if self.dynamic_thresholds:
            self.thresholds.observe(predictions.logits[-1, :sources], per_image.queries[:sources])
        for name, discriminator, features in (
            ("loss_adv_backbone", self.discriminators.backbone, last_map),
            ("loss_adv_encoder", self.discriminators.encoder, memory.maps()),
            ("loss_adv_decoder", self.discriminators.decoder, queries),
        ):
            if name in self.loss_weights:
                losses[name] = domain_loss(discriminator(features), sources)  # type: ignore[arg-type]
        return losses
