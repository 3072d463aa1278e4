"""Hooks that show what the teacher and the student see."""

import logging
from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.engine import HookBase
from detectron2.utils.events import CommonMetricPrinter, EventStorage, HistoryBuffer
from PIL import Image
from torch import Tensor

from ..distributed import sum_over_ranks
from ..evaluation import draw_boxes, save_picture, tile
from ..structures import Batch
from .hooks import is_due

logger = logging.getLogger(__name__)

LOG_PERIOD = 20
_REMEMBERED_STEPS = 1000
_STEPS_BETWEEN_ALARMS = 500
_USUAL_SHARE = (0.02, 4.0)  # pseudo labels per image, over the source's boxes per image


class RecentEvents(EventStorage):
    """Detectron2's own would keep a million values of each scalar in memory."""

    def __init__(self, start: int) -> None:
        super().__init__(start)
        self._history: Any = defaultdict(lambda: HistoryBuffer(_REMEMBERED_STEPS))


class MetricPrinter(CommonMetricPrinter):
    """Detectron2's own would take the later, dearer steps for as fast as the last ones.

    Args:
        seconds_left: gives the estimate after a number of steps.
    """

    def __init__(self, max_iter: int, seconds_left: Callable[[int], float]) -> None:
        super().__init__(max_iter)
        self.max_iter = max_iter
        self.seconds_left = seconds_left

    def _get_eta(self, storage: EventStorage) -> str:
        return str(timedelta(seconds=round(self.seconds_left(min(storage.iter + 1, self.max_iter)))))


class PseudoLabelCounts(HookBase):
    """Logs each class's pseudo labels per target image, and warns when they vanish or explode."""

    def before_train(self) -> None:
        self.boxes = torch.zeros(len(self.trainer.domains.classes), device=self.trainer.device)
        self.images = 0
        self.next_alarms: dict[str, int] = {}  # the step from which each kind may be given again
        self.expected = sum(own["boxes_per_image"] for own in self.trainer.source_statistics.values())

    def after_step(self) -> None:
        trainer = self.trainer
        if trainer.stage.is_taught:
            for inputs in trainer.inputs:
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
            if not trainer.cfg.INPUT.VIEWS.ENABLED:  # which hold only a part of an image's objects
                self._check(sum(rates.values()))
            self.boxes.zero_()
            self.images = 0

    def _check(self, rate: float) -> None:
        low, high = _USUAL_SHARE
        step = self.trainer.iter
        if not self.expected or low * self.expected <= rate <= high * max(self.expected, 1):
            return
        trouble = "almost no" if rate < self.expected else "far too many"
        if step >= self.next_alarms.get(trouble, 0):
            self.next_alarms[trouble] = step + _STEPS_BETWEEN_ALARMS
            logger.warning(
                "Step %d: the teacher gives %s pseudo labels, %.2f per image where the source has %.1f. "
                "Check the pictures, the method's threshold and the burn-in",
                step,
                trouble,
                rate,
                self.expected,
            )


class Pictures(HookBase):
    """Sends the step's first images, with their labels, to TensorBoard and OUTPUT_DIR/pictures.

    Args:
        period: in steps.
    """

    def __init__(self, period: int) -> None:
        self.period = period

    def after_step(self) -> None:
        trainer = self.trainer
        if not (is_due(trainer.iter, self.period) or trainer.iter + 1 == trainer.max_iter):
            return
        panels = []
        for name, batch in trainer.inputs[0].batches.items():
            if name == "target":
                panels.append(self._panel(batch.images, batch, "target, with the teacher's pseudo labels"))
                views = trainer.student.target_views(batch[:1])
                panels += [self._panel(images, batch, f"target, {view}") for view, images in views.items()]
            else:
                panels.append(self._panel(batch.student_view, batch, f"{name}, with its labels"))
        picture = tile(panels, columns=2)
        trainer.storage.put_image("views", np.asarray(picture).transpose(2, 0, 1))
        save_picture(picture, Path(trainer.cfg.OUTPUT_DIR, "pictures", f"step_{trainer.iter + 1:07d}.jpg"))

    def _panel(self, images: Tensor, batch: Batch, title: str) -> Image.Image:
        height, width = batch.sizes[0].tolist()
        labels = batch.labels[:1].map(Tensor.cpu)
        image = images[0, :, :height, :width].permute(1, 2, 0).cpu().numpy()
        boxes = labels.boxes[labels.valid].numpy()
        classes = labels.classes[labels.valid].tolist()
        return draw_boxes(image, boxes, classes, self.trainer.domains.classes, title)
