"""Fast inference with a detector."""

from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.structures import Instances
from torch import Tensor

from ..errors import DaodError
from ..layers.precision import autocast, autocast_dtype
from ..layers.replay import Replays, first_uncapturable_class
from ..structures import Labels, Rows
from .detector import Detector, unpadded_results


@dataclass(frozen=True)
class _Images(Rows):
    pixels: Tensor
    sizes: Tensor


class BatchPredictor:
    """Maps a list of Detectron2 model inputs to their outputs, which are on the CPU.

    Args:
        half_dtype: the type for mixed precision. By default TEST.AMP or TEST.CPU_AMP decides.
    """

    def __init__(self, cfg: CfgNode, detector: Detector, half_dtype: torch.dtype | None = None) -> None:
        self.detector = detector
        self.device = torch.device(cfg.MODEL.DEVICE)
        is_mixed = cfg.TEST.AMP if self.device.type == "cuda" else cfg.TEST.CPU_AMP
        if half_dtype is None and is_mixed:
            half_dtype = autocast_dtype(self.device)
        self.half_dtype = half_dtype
        capturable = first_uncapturable_class(detector.modules()) is None
        self.replays = Replays(self.device, cfg.MODEL.CUDA_GRAPHS and capturable)

    @torch.no_grad()
    def __call__(self, inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        try:
            found = self.replays(self._detect, [_Images(*self.detector.padded_images(inputs))])
        except torch.OutOfMemoryError as error:
            raise DaodError("out of memory: lower TEST.IMS_PER_BATCH or INPUT.MIN_SIZE_TEST") from error
        return unpadded_results(found.map(Tensor.cpu), inputs)

    def _detect(self, batches: list[_Images]) -> Labels:
        with inference_context(self.detector), autocast(self.device, self.half_dtype):
            return self.detector.detections(batches[0].pixels, batches[0].sizes)
