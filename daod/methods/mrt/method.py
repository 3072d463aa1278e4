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
from ...modeling.method import Stage, StepInputs, weighted_losses, weights_by_loss
from ...structures import Batch, Labels
from .autoencoder import MaskedAutoencoder
from .discriminators import Discriminators, domain_loss
from .hooks import SelectiveRetraining, StageChanges, ThresholdUpdate
from .schedule import Schedule
from .thresholds import Thresholds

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
class MRT(DeformableDETR):
    """Deformable DETR trained on the source, then with a masked autoencoder, then by its own teacher."""

    @configurable
    def __init__(
        self,
        *,
        schedule: Schedule,
        mae: MaskedAutoencoder,
        mae_data: str,
        discriminators: Discriminators,
        thresholds: Thresholds,
        dynamic_thresholds: bool,
        retraining: SelectiveRetraining | None,
        pseudo_nms_iou: float,
        loss_weights: dict[str, float],
        **detector: Any,
    ) -> None:
        super().__init__(**detector)
        self.schedule, self.mae, self.mae_data = schedule, mae, mae_data
        self.discriminators, self.retraining = discriminators, retraining
        self.thresholds, self.dynamic_thresholds = thresholds, dynamic_thresholds
        self.pseudo_nms_iou = pseudo_nms_iou
        self.loss_weights = {name: weight for name, weight in loss_weights.items() if weight}

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        if cfg.TEACHER.BURN_IN or not sum(cfg.MRT.STAGES.EPOCHS):
            raise DaodError("MRT's stages are set by MRT.STAGES.EPOCHS, not all 0; TEACHER.BURN_IN must be 0")
        detector, mrt = super().from_config(cfg), cfg.MRT
        mae, delta, retrain = mrt.MAE, mrt.THRESHOLD, mrt.RETRAIN
        sizes, names, classes = detector["sizes"], detector["in_features"], detector["num_classes"]
        channels = detector["backbone"].output_shape()[names[-1]].channels
        return {
            **detector,
            "schedule": Schedule(cfg, cfg.SOLVER.MAX_ITER),
            "mae": MaskedAutoencoder(sizes, mae.LAYERS, mae.QUERY_GRID, len(names) - 1, channels, mae.RATIO),
            "mae_data": mae.DATA,
            "discriminators": Discriminators(channels, sizes.width, sizes.levels),
            "thresholds": Thresholds(classes, delta.START, delta.MOMENTUM, delta.SCALE, delta.MIN, delta.MAX),
            "dynamic_thresholds": delta.DYNAMIC,
            "retraining": SelectiveRetraining(retrain.PERIOD, retrain.PARTS, retrain.WEIGHTS)
            if retrain.PERIOD
            else None,
            "pseudo_nms_iou": mrt.PSEUDO_NMS_IOU,
            "loss_weights": weights_by_loss(mrt.LOSS_WEIGHTS, _LOSSES),
        }

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        self.schedule = replace(self.schedule, steps=steps)
        return self.schedule.stages()

    def hooks(self) -> list[HookBase]:
        return [StageChanges(), ThresholdUpdate() if self.dynamic_thresholds else None, self.retraining]

    def variant(self, step: int) -> float:
        return self.schedule.mae_weight(step)

    def pseudo_labels(self, teacher: DeformableDETR, target: Batch) -> Labels:
        return self.thresholds.select(*teacher.detect(target.images, target.sizes), self.pseudo_nms_iou)

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        batches = [inputs.source] if inputs.target is None else [inputs.source, inputs.target]
        sizes, sources = torch.cat([batch.sizes for batch in batches]), len(inputs.source)
        last_map, pyramid = self.embed(torch.cat([batch.student_view for batch in batches]), sizes)
        labelled = batches if inputs.stage.pseudo_labels else batches[:1]
        count = sum(map(len, labelled))

        losses, mae_weight = {}, self.schedule.mae_weight(inputs.step)
        if mae_weight:  # the masked images join the encoder's one pass
            domains = {"source": slice(sources), "target": slice(sources, None), "both": slice(None)}
            rows = domains[self.mae_data]
            masked = self.mae.mask(pyramid[rows], torch.cat([batch.keys for batch in batches])[rows])
            memory = self.encoder(pyramid[:count].followed_by(masked))
            losses["loss_mae"] = self.mae(memory[count:], last_map[rows]).mean()
        else:
            memory = self.encoder(pyramid[:count])
        losses |= self._detection_losses(last_map, memory[:count], labelled, sizes[:count])
        return weighted_losses(losses, self.loss_weights | {"loss_mae": mae_weight})

    def _detection_losses(
        self, last_map: Tensor, memory: Pyramid, batches: list[Batch], sizes: Tensor
    ) -> dict[str, Tensor]:
        """For the source, and while teaching also for the target, which follows it in `batches`."""
        queries, predictions = self.decode(memory)
        per_image = self.criterion(predictions, Labels.cat([batch.labels for batch in batches]), sizes)
        sources, losses = len(batches[0]), dict[str, Tensor]()
        for prefix, rows, batch in zip(
            ("loss", "loss_pseudo"), (slice(sources), slice(sources, None)), batches, strict=False
        ):
            named = self.criterion.weighted(per_image, rows, batch.mean_boxes)
            losses |= {f"{prefix}_{name}": loss for name, loss in named.items()}
        if len(batches) == 1:
            return losses
        if self.dynamic_thresholds:
            self.thresholds.observe(predictions.logits[-1, :sources], per_image.queries[:sources])
        for part, features in (("backbone", last_map), ("encoder", memory.maps()), ("decoder", queries)):
            if f"loss_adv_{part}" in self.loss_weights:
                losses[f"loss_adv_{part}"] = domain_loss(
                    getattr(self.discriminators, part)(features), sources
                )
        return losses
