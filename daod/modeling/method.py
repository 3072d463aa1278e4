"""What the trainer asks of a meta-architecture."""

from dataclasses import dataclass
from typing import Any

import torch
from detectron2.engine import HookBase
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from ..structures import Batch, Labels, inside


@dataclass(frozen=True)
class Stage:
    """A stretch of a run. It lasts until the next stage starts."""

    name: str
    start: int
    loads_target: bool = False
    pseudo_labels: bool = False
    burn_in: bool = False  # the teacher does not exist yet: it starts from the student afterwards
    lr_factor: float = 1.0  # on top of the solver's schedule
    resets_optimizer: bool = False
    input_overrides: tuple[tuple[str, Any], ...] = ()  # INPUT keys with other values in this stage


@dataclass(frozen=True)
class StepInputs:
    """One forward pass's share of a step. Both batches are padded to the same size."""

    step: int
    stage: Stage
    source: Batch
    target: Batch | None = None
    teacher: nn.Module | None = None


class Method(nn.Module):
    """A meta-architecture that trains on padded batches.

    In training mode it maps `StepInputs` to named losses, with the same names on every step. Each loss
    is a mean over images. In eval mode it is an ordinary Detectron2 detector.
    """

    # The registered meta-architecture that is this one without its training-only parts: the teacher.
    detector_architecture: str

    def forward(self, inputs: Any) -> Any:
        return self.losses(inputs) if self.training else self.inference(inputs)

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        raise NotImplementedError

    def inference(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        raise NotImplementedError

    def pseudo_labels(self, teacher: Any, target: Batch) -> Labels:
        """What the teacher finds in the weak view. Needed if a stage asks for pseudo labels."""
        raise NotImplementedError

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        """The run's stages in order, given its length and that of TEACHER.BURN_IN in steps."""
        return [Stage("burn-in", 0, burn_in=True), Stage("source-only", burn_in)]

    def hooks(self) -> list[HookBase]:
        """Hooks that run after the teacher's update and before checkpoints and evaluation."""
        return []

    def target_views(self, target: Batch) -> dict[str, Tensor]:
        """The student's views of the target, [B, 3, H, W] uint8 RGB, for the training pictures."""
        return {"student": target.student_view}

    @property
    def size_divisibility(self) -> int:
        """Batches are padded to a multiple of this."""
        return max(getattr(getattr(self, "backbone", None), "size_divisibility", 1), 1)

    @property
    def network(self) -> nn.Module:
        """The module whose tensors have the detector's names."""
        return self


class StockDetector(Method):
    """Trains one of Detectron2's own meta-architectures on the source."""

    def __init__(self, detector: nn.Module, architecture: str, input_format: str) -> None:
        super().__init__()
        self.detector = detector
        self.detector_architecture = architecture
        self.input_format = input_format

    @property
    def network(self) -> nn.Module:
        return self.detector

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        source, examples = inputs.source, []
        images = in_format(source.student_view, self.input_format)
        for row, (height, width) in enumerate(source.sizes.tolist()):
            valid = source.labels.valid[row]
            instances = Instances((height, width), gt_boxes=Boxes(source.labels.boxes[row, valid]))
            instances.gt_classes = source.labels.classes[row, valid]
            examples.append({"image": images[row, :, :height, :width], "instances": instances})
        return self.detector(examples)

    def inference(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        return self.detector(batched_inputs)


def weighted_losses(losses: dict[str, Tensor], weights: dict[str, float]) -> dict[str, Tensor]:
    """One loss for each weight. Those that this step lacks are zero, so the names never change."""
    zero = next(iter(losses.values())).new_zeros(())
    return {name: weight * losses.get(name, zero) for name, weight in weights.items()}


def in_format(images: Tensor, input_format: str) -> Tensor:
    """RGB images [..., 3, H, W] in the channel order of INPUT.FORMAT, or the reverse."""
    return images.flip(-3) if input_format == "BGR" else images


def normalise(detector: Any, images: Tensor, sizes: Tensor) -> Tensor:
    """A detector's input from RGB images: float, channels-last and zero on the padding."""
    pixels = (in_format(images, detector.input_format) - detector.pixel_mean) / detector.pixel_std
    pixels *= inside(sizes, *images.shape[2:])
    return pixels.contiguous(memory_format=torch.channels_last)
