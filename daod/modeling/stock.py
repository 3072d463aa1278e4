"""Detectron2's own meta-architectures as detectors."""

from dataclasses import replace
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..structures import Batch, Labels
from .detector import Detector, in_format
from .names import KeepsTensorNames


class StockDetector(KeepsTensorNames, Detector):
    """Gives a model that takes Detectron2's lists of dicts the interface of a `Detector`.

    Such a model has no way to weigh a label or to skip a region. So scores count for nothing, and regions
    to ignore are painted over.

    Args:
        model: for example a `RetinaNet`.
        input_format: INPUT.FORMAT.
    """

    replayable = False

    def __init__(self, model: nn.Module, input_format: str) -> None:
        super().__init__("model")
        self.model: Any = model
        self.input_format = input_format

    @property
    def backbone(self) -> Any:  # type: ignore[override]
        return self.model.backbone

    @property
    def pixel_mean(self) -> Tensor:  # type: ignore[override]
        return self.model.pixel_mean

    @property
    def pixel_std(self) -> Tensor:  # type: ignore[override]
        return self.model.pixel_std

    @property
    def size_divisibility(self) -> int:
        return 1  # the model pads for itself

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.model(as_examples(batch, self.input_format))

    def inference(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        return self.model(batched_inputs)

    def detections(self, images: Tensor, sizes: Tensor, min_score: float = 0.0) -> Labels:
        inputs = [{"image": image} for image in _unpadded(in_format(images, self.input_format), sizes)]
        found = [result["instances"] for result in self.model(inputs)]
        labels = Labels.pad([own.pred_boxes.tensor for own in found], [own.pred_classes for own in found])
        scores = pad_sequence([own.scores.float() for own in found], batch_first=True)
        scores = nn.functional.pad(scores, (0, labels.valid.shape[1] - scores.shape[1]))
        return replace(labels, scores=scores).keep(scores >= min_score)


def _unpadded(images: Tensor, sizes: Tensor) -> list[Tensor]:
    return [image[:, :height, :width] for image, (height, width) in zip(images, sizes.tolist(), strict=True)]


def _painted_over(image: Tensor, regions: Tensor, boxes: Tensor) -> Tensor:
    """An image [3, H, W] that is grey in the `regions` [R, 4], except inside the `boxes` [n, 4]."""
    hidden = torch.zeros_like(image[0], dtype=torch.bool)
    for rectangles, value in ((regions, True), (boxes, False)):
        for x0, y0, x1, y1 in rectangles.round().int().clamp(min=0).tolist():
            hidden[y0:y1, x0:x1] = value
    return image.masked_fill(hidden, 128)


def as_examples(batch: Batch, input_format: str) -> list[dict[str, Any]]:
    """The student's view and its labels as Detectron2's training inputs."""
    labels = batch.labels
    examples = []
    for row, image in enumerate(_unpadded(in_format(batch.student_view, input_format), batch.sizes)):
        boxes = labels.boxes[row, labels.valid[row]]
        classes = labels.classes[row, labels.valid[row]]
        if labels.ignored is not None:
            image = _painted_over(image, labels.ignored[row], boxes)
        instances = Instances(tuple(image.shape[1:]), gt_boxes=Boxes(boxes), gt_classes=classes)
        examples.append({"image": image, "instances": instances})
    return examples
