"""Hooks that show what the teacher and the student see."""

import logging
from pathlib import Path

import numpy as np
import torch
from detectron2.engine import HookBase
from PIL import Image
from torch import Tensor

from ..distributed import sum_over_ranks
from ..evaluation import draw_boxes, save_picture, tile
from ..structures import Batch
from .hooks import is_due

logger = logging.getLogger(__name__)

LOG_PERIOD = 20


class PseudoLabelCounts(HookBase):
    """Logs each class's pseudo labels per target image."""

    def before_train(self) -> None:
        self.boxes = torch.zeros(len(self.trainer.domains.classes), device=self.trainer.device)
        self.images = 0

    def after_step(self) -> None:
        trainer = self.trainer
        for inputs in trainer.inputs if trainer.stage.pseudo_labels else ():
            labels = inputs.target.labels
            self.boxes.index_add_(0, labels.classes.flatten(), labels.valid.flatten().float())
            self.images += len(labels)
        if self.images and trainer.logs_step:
            *boxes, images = sum_over_ranks(
                torch.cat([self.boxes, self.boxes.new_tensor([self.images])])
            ).tolist()
            rates = {name: count / images for name, count in zip(trainer.domains.classes, boxes, strict=True)}
            for name, rate in rates.items():
                trainer.storage.put_scalar(f"pseudo_labels/{name}", rate, smoothing_hint=False)
            logger.info(
                "Pseudo labels per image: %s", "  ".join(f"{n}: {rate:.2f}" for n, rate in rates.items())
            )
            self.before_train()


class Pictures(HookBase):
    """Sends the step's first images, with their labels, to TensorBoard and OUTPUT_DIR/pictures."""

    def __init__(self, period: int) -> None:
        self.period = period

    def after_step(self) -> None:
        trainer = self.trainer
        if not (is_due(trainer.iter, self.period) or trainer.iter + 1 == trainer.max_iter):
            return
        source, target = trainer.inputs[0].source, trainer.inputs[0].target
        panels = [self._panel(source.student_view, source, "source, with its labels")]
        if target is not None:
            panels.append(self._panel(target.images, target, "target, with the teacher's pseudo labels"))
            views = trainer.student.target_views(target[:1])
            panels += [self._panel(images, target, f"target, {name}") for name, images in views.items()]
        picture = tile(panels, columns=2)
        trainer.storage.put_image("views", np.asarray(picture).transpose(2, 0, 1))
        save_picture(picture, Path(trainer.cfg.OUTPUT_DIR, "pictures", f"step_{trainer.iter + 1:07d}.jpg"))

    def _panel(self, images: Tensor, batch: Batch, title: str) -> Image.Image:
        (height, width), labels = batch.sizes[0].tolist(), batch.labels[:1].map(Tensor.cpu)
        image = images[0, :, :height, :width].permute(1, 2, 0).cpu().numpy()
        boxes, classes = labels.boxes[labels.valid].numpy(), labels.classes[labels.valid].tolist()
        return draw_boxes(image, boxes, classes, self.trainer.domains.classes, title)
