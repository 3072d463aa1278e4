"""What methods, the trainer and prediction ask of a detector."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.modeling import Backbone, detector_postprocess
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from ..layers.compiled import compiled
from ..layers.precision import half_type
from ..structures import Batch, Labels, inside, round_up


class Detector(nn.Module):
    """A meta-architecture that works on padded batches. It knows nothing of domains.

    In training mode it maps a `Batch` to named losses. In eval mode it is an ordinary Detectron2 model.

    Attributes:
        pixel_mean, pixel_std: [3, 1, 1], in the order of `input_format`, which is "RGB" or "BGR".
        usual_threshold: the score from which a detection is usually worth showing.
    """

    backbone: Backbone
    pixel_mean: Tensor
    pixel_std: Tensor
    input_format: str
    usual_threshold = 0.5

    def set_input(self, pixel_mean: Sequence[float], pixel_std: Sequence[float], input_format: str) -> None:
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(-1, 1, 1), persistent=False)
        self.input_format = input_format

    def forward(self, inputs: Any) -> Any:
        return self.losses(inputs) if self.training else self.inference(inputs)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The losses of the student's view against the batch's labels, each a mean over the images.

        A label's terms are weighted by its score, and regions to ignore are not taught as background.
        """
        raise NotImplementedError

    def detections(self, images: Tensor, sizes: Tensor, min_score: float = 0.0) -> Labels:
        """Detect objects.

        Args:
            images: [B, 3, H, W] uint8 RGB, padded to a multiple of `size_divisibility`.
            sizes: [B, 2], the heights and widths without the padding.
        Returns:
            Each image's detections in its own pixels, best first.
        """
        raise NotImplementedError

    def inference(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        return unpadded_results(self.detections(*self.padded_images(batched_inputs)), batched_inputs)

    @property
    def size_divisibility(self) -> int:
        """Batches are padded to a multiple of this."""
        return max(self.backbone.size_divisibility, 1)

    @property
    def least_score(self) -> float:
        """Below this the detector itself drops a box."""
        return 0.0

    def pixels(self, images: Tensor, sizes: Tensor) -> Tensor:
        """The backbone's input for padded RGB images: normalised, channels-last and zero on the padding."""
        return _normalised(images, sizes, self.pixel_mean, self.pixel_std, self.input_format)

    def padded_images(self, batched_inputs: list[dict[str, Any]]) -> tuple[Tensor, Tensor]:
        """The arguments of `detections`, on the detector's device, from Detectron2's model inputs."""
        images = [example["image"] for example in batched_inputs]
        sizes = [image.shape[1:] for image in images]
        device = self.pixel_mean.device
        padded = (round_up(max(sides), self.size_divisibility) for sides in zip(*sizes, strict=True))
        batch = images[0].new_zeros(len(images), *padded, 3, device=device).permute(0, 3, 1, 2)
        for canvas, image, (height, width) in zip(batch, images, sizes, strict=True):
            canvas[:, :height, :width] = image.to(device, non_blocking=True)
        return in_format(batch, self.input_format), torch.tensor(sizes).to(device, non_blocking=True)


def in_format(images: Tensor, input_format: str) -> Tensor:
    """RGB images [..., 3, H, W] in the channel order of INPUT.FORMAT, or the reverse."""
    return images.flip(-3) if input_format == "BGR" else images


@compiled
def _normalised(images: Tensor, sizes: Tensor, mean: Tensor, std: Tensor, input_format: str) -> Tensor:
    pixels = (in_format(images, input_format) - mean) / std * inside(sizes, *images.shape[2:])
    return pixels.to(half_type(pixels) or pixels.dtype).contiguous(memory_format=torch.channels_last)


def unpadded_results(found: Labels, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
    """Detectron2's outputs for these inputs, in the pixels of the original images."""
    assert found.scores is not None
    results = []
    for row, example in enumerate(batched_inputs):
        height, width = example["image"].shape[1:]
        valid = found.valid[row]
        instances = Instances(
            (height, width),
            pred_boxes=Boxes(found.boxes[row, valid]),
            scores=found.scores[row, valid],
            pred_classes=found.classes[row, valid],
        )
        original = example.get("height", height), example.get("width", width)
        results.append({"instances": detector_postprocess(instances, *original)})
    return results
