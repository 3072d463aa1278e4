"""What the trainer asks of a meta-architecture."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.engine import HookBase
from detectron2.modeling import detector_postprocess
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from ..layers.compiled import compiled
from ..layers.precision import half_type
from ..structures import Batch, Labels, inside, round_up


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
    input_overrides: tuple[tuple[str, Any], ...] = ()  # the loader's keys with other values in this stage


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

    def variant(self, step: int) -> Hashable:
        """All that `losses` takes from the step's number. Steps of one variant may share a CUDA graph."""
        return None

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

    replayable = False

    def __init__(self, detector: nn.Module, architecture: str, input_format: str) -> None:
        super().__init__()
        self.detector = detector
        self.detector_architecture = architecture
        self.input_format = input_format

    @property
    def network(self) -> nn.Module:
        return self.detector

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        return self.detector(as_examples(inputs.source, self.input_format))

    def inference(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        return self.detector(batched_inputs)


def as_examples(batch: Batch, input_format: str) -> list[dict[str, Any]]:
    """The student's view and its labels as Detectron2's training inputs."""
    images, examples = in_format(batch.student_view, input_format), []
    for row, (height, width) in enumerate(batch.sizes.tolist()):
        valid = batch.labels.valid[row]
        instances = Instances((height, width), gt_boxes=Boxes(batch.labels.boxes[row, valid]))
        instances.gt_classes = batch.labels.classes[row, valid]
        examples.append({"image": images[row, :, :height, :width], "instances": instances})
    return examples


def weights_by_loss(weights: Mapping[str, float], losses: Mapping[str, list[str]]) -> dict[str, float]:
    """Each loss's weight, from a config's weights and the losses that each of its keys scales."""
    return {name: weights[key] for key, names in losses.items() for name in names}


def weighted_losses(losses: dict[str, Tensor], weights: dict[str, float]) -> dict[str, Tensor]:
    """One loss for each weight. Those that this step lacks are zero, so the names never change."""
    zero = next(iter(losses.values())).new_zeros(())
    return {name: weight * losses.get(name, zero) for name, weight in weights.items()}


def in_format(images: Tensor, input_format: str) -> Tensor:
    """RGB images [..., 3, H, W] in the channel order of INPUT.FORMAT, or the reverse."""
    return images.flip(-3) if input_format == "BGR" else images


@compiled
def _normalised(images: Tensor, sizes: Tensor, mean: Tensor, std: Tensor, input_format: str) -> Tensor:
    pixels = (in_format(images, input_format) - mean) / std * inside(sizes, *images.shape[2:])
    return pixels.to(half_type(pixels) or pixels.dtype).contiguous(memory_format=torch.channels_last)


def normalise(detector: Any, images: Tensor, sizes: Tensor) -> Tensor:
    """A detector's input from RGB images: float, channels-last and zero on the padding."""
    return _normalised(images, sizes, detector.pixel_mean, detector.pixel_std, detector.input_format)


def padded_images(detector: Any, inputs: list[dict[str, Any]]) -> tuple[Tensor, Tensor]:
    """RGB images [B, 3, H, W] and their sizes [B, 2] on a detector's device, from Detectron2's inputs."""
    images, device = [example["image"] for example in inputs], detector.pixel_mean.device
    sizes = [image.shape[1:] for image in images]
    padded = (round_up(max(sides), detector.size_divisibility) for sides in zip(*sizes, strict=True))
    batch = images[0].new_zeros(len(images), *padded, 3, device=device).permute(0, 3, 1, 2)
    for canvas, image, (height, width) in zip(batch, images, sizes, strict=True):
        canvas[:, :height, :width] = image.to(device, non_blocking=True)
    return in_format(batch, detector.input_format), torch.tensor(sizes).to(device, non_blocking=True)


def unpadded_results(found: Labels, inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
    """Detectron2's outputs for these inputs, in the pixels of the original images."""
    assert found.scores is not None
    results = []
    for example, boxes, classes, valid, scores in zip(inputs, *found.tensors(), strict=True):
        size = tuple(example["image"].shape[1:])
        own = Instances(
            size, pred_boxes=Boxes(boxes[valid]), scores=scores[valid], pred_classes=classes[valid]
        )
        original = example.get("height", size[0]), example.get("width", size[1])
        results.append({"instances": detector_postprocess(own, *original)})
    return results
