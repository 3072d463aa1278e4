"""A new backbone, dataset and method, trained by daod without a change to it.

python examples/extension.py train --config-file examples/extension.yaml
python examples/extension.py predict output/extension/model_final.pth output/bars/dim --output output/found
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, Backbone
from detectron2.structures import BoxMode
from PIL import Image
from torch import Tensor, nn

from daod.cli import main
from daod.methods import Method, Stage, StepInputs
from daod.modeling import Detector
from daod.structures import Batch, Labels


@BACKBONE_REGISTRY.register()
class ThreeConvs(Backbone):
    replayable = True  # it never reads a tensor's value, so steps may run as CUDA graphs

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        blocks = [
            (nn.Conv2d(channels, 32, 5, 2, 2), nn.GroupNorm(4, 32), nn.ReLU()) for channels in (3, 32, 32)
        ]
        self.layers = nn.Sequential(*(layer for block in blocks for layer in block))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"res3": self.layers(images)}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {"res3": ShapeSpec(channels=32, stride=8)}


def draw_bars(name: str, seed: int, brightness: int) -> list[dict[str, Any]]:
    """Detectron2's dataset dicts, for drawings of one wide or tall bar."""
    rng, folder, records = np.random.default_rng(seed), Path("output/bars", name), []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(60):
        pixels = rng.integers(60, size=(96, 96), dtype=np.uint8)
        (x, y), (width, height) = rng.integers(60, size=2).tolist(), [(32, 16), (16, 32)][number % 2]
        pixels[y : y + height, x : x + width] += brightness
        Image.fromarray(pixels).save(folder / f"{number}.png")
        box = {"bbox": [x, y, width, height], "bbox_mode": BoxMode.XYWH_ABS, "category_id": number % 2}
        records.append({"file_name": str(folder / f"{number}.png"), "image_id": number, "annotations": [box]})
    return records


for split in (("bright", 0, 190), ("dim", 1, 110), ("dim_test", 2, 110)):
    DatasetCatalog.register(f"bars_{split[0]}", lambda split=split: draw_bars(*split))
    MetadataCatalog.get(f"bars_{split[0]}").thing_classes = ["wide", "tall"]


@META_ARCH_REGISTRY.register()
class MeanTeacher(Method):
    """The teacher's confident detections are the labels of the augmented target."""

    replayable = True

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        return [
            Stage("burn-in", 0, burn_in=True),
            Stage("teaching", burn_in, streams=("source", "target"), pseudo_labels=True),
        ]

    def pseudo_labels(self, teacher: Detector, target: Batch) -> Labels:
        return teacher.detections(target.images, target.sizes, min_score=teacher.usual_threshold)

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        losses = self.detector.losses(inputs.source)
        on_target = inputs.source.sizes.new_zeros((), dtype=torch.float32)
        if inputs.target is not None:
            on_target = sum(self.detector.losses(inputs.target).values(), on_target)
        return losses | {"loss_target": on_target}


if __name__ == "__main__":
    main()
