"""Fast inference with a detector."""

from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.structures import Instances
from torch import Tensor, nn

from ..errors import DaodError
from ..layers.precision import autocast, autocast_dtype
from ..layers.replay import Replays, first_uncapturable_class
from ..structures import Labels, Rows
from .detr import DeformableDETR
from .method import padded_images, unpadded_results


@dataclass(frozen=True)
class _Images(Rows):
    pixels: Tensor
    sizes: Tensor


class BatchPredictor:
    """Maps a list of Detectron2 model inputs to their outputs, on the CPU."""

    def __init__(self, cfg: CfgNode, detector: nn.Module, half_dtype: torch.dtype | None = None) -> None:
        """Without a `half_dtype`, TEST.AMP sets the precision."""
        self.detector: Any = detector
        self.device = torch.device(cfg.MODEL.DEVICE)
        mixed = cfg.TEST.AMP and self.device.type == "cuda"
        self.half_dtype = half_dtype or (autocast_dtype(self.device) if mixed else None)
        # A class from elsewhere may have an inference of its own, which the padded form would pass by.
        self.padded = hasattr(detector, "detections") and not first_uncapturable_class(detector.modules())
        self.usual_threshold = 0.3 if isinstance(detector, DeformableDETR) else 0.5  # focal scores are lower
        self.replays = Replays(self.device, cfg.MODEL.CUDA_GRAPHS)

    def __call__(self, inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        try:
            return self._predict(inputs)
        except torch.OutOfMemoryError as error:
            raise DaodError("out of memory: lower TEST.IMS_PER_BATCH or INPUT.MIN_SIZE_TEST") from error

    @torch.no_grad()
    def _predict(self, inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        if not self.padded:
            with inference_context(self.detector), autocast(self.device, self.half_dtype):
                return [{"instances": result["instances"].to("cpu")} for result in self.detector(inputs)]
        found = self.replays(self._detect, [_Images(*padded_images(self.detector, inputs))])
        return unpadded_results(found.map(Tensor.cpu), inputs)

    def _detect(self, batches: list[_Images]) -> Labels:
        with inference_context(self.detector), autocast(self.device, self.half_dtype):
            return self.detector.detections(batches[0].pixels, batches[0].sizes)
