"""What a run records for its report, so that the report needs neither the data nor the model."""

import json
from dataclasses import asdict
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.engine import HookBase
from detectron2.structures import ImageList
from detectron2.utils import comm

from ..checkpoint.saving import save_atomically
from ..data import Dataset, build_test_loader
from ..data.checks import spread_sample
from ..evaluation import Score, save_picture, score_detector
from ..evaluation.detections import detect
from ..evaluation.pictures import scaled_with_boxes
from ..layers.precision import autocast
from ..modeling import BatchPredictor, Detector
from ..report.page import write_report
from ..report.run import REPORT_DATA
from .stages import needed_streams
from .testing import short_names
from .work import REPORT_IMAGES

_FEATURE_PIXELS = 80e6  # in each domain; huge images are fewer
_PICTURES = 4
_PICTURE_SIDE = 640


def _principal_points(source: np.ndarray, target: np.ndarray) -> list[list[list[float]]]:
    """Each domain's features [images, C] as points [images, 2] on the first principal axes of both."""
    rows = np.nan_to_num(np.array([*source, *target]))
    centred = rows - rows.mean(0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][:2]
    points = (centred @ axes.T).tolist()
    return [points[: len(source)], points[len(source) :]]


class ReportData(HookBase):
    """Looks at the detector just before it first meets the target, and at the end. Then writes the report.

    Each look records the scores on the test sets, the backbone's features of both domains, and a few target
    images with their detections. It needs the trainer's `scores`, so it comes after the evaluation's hook.
    """

    def before_train(self) -> None:
        trainer = self.trainer
        self.folder = Path(trainer.cfg.OUTPUT_DIR, REPORT_DATA)
        self.adapts_from = next(
            (span.start for stage, span in trainer.schedule if span and "target" in stage.streams), None
        )
        stages = [(stage.name, span.start) for stage, span in trainer.schedule if span]
        device = torch.cuda.get_device_name(trainer.device) if trainer.device.type == "cuda" else "CPU"
        source = sum(map(len, trainer.domains.source))
        target = sum(map(len, trainer.domains.target))
        protocol = {
            "Images": f"{source} source, {target} target",
            "Hardware": f"{comm.get_world_size()} × {device}",
            "Precision": str(trainer.half_dtype or torch.float32),
            "Versions": f"daod {version('daod')}, PyTorch {torch.__version__}",
        }
        source_only = not any(
            "target" in needed_streams(trainer.cfg, stage) for stage, span in trainer.schedule if span
        )
        self._save("run", {"stages": stages, "source_only": source_only, "protocol": protocol})

    def before_step(self) -> None:
        trainer = self.trainer
        if trainer.iter == self.adapts_from:
            self._record("before", detects=trainer.iter > 0 or trainer.starts_trained)

    def after_train(self) -> None:
        self._record("after", detects=True)
        if comm.is_main_process():
            write_report([self.folder.parent], self.folder.parent / "report.html")

    def _save(self, name: str, content: dict[str, Any]) -> None:
        if comm.is_main_process():
            save_atomically(json.dumps(content, default=asdict), self.folder / f"{name}.json")

    def _record(self, moment: str, detects: bool) -> None:
        trainer = self.trainer
        role, detector = trainer.delivered()
        domains = trainer.domains
        targets = domains.target or domains.test
        content: dict[str, Any] = {"steps": trainer.iter, "scores": {}, "pictures": []}
        if domains.source and targets and hasattr(detector, "backbone"):
            source = self._features(detector, domains.source[0])
            target = self._features(detector, targets[0])
            content["features"] = _principal_points(source, target)
        if targets and detects:
            content["pictures"] = self._pictures(moment, detector, spread_sample(targets[0], _PICTURES))
        if detects:
            known = trainer.scores.get(role) if moment == "after" else None
            content["scores"] = known or self._scores(detector)
        self._save(moment, content)

    def _scores(self, detector: Detector) -> dict[str, Score]:
        tests = self.trainer.domains.test
        cfg = self.trainer.cfg
        return {
            name: score_detector(cfg, detector, dataset)[0]
            for name, dataset in zip(short_names(tests), tests, strict=True)
        }

    @torch.no_grad()
    def _features(self, detector: Detector, dataset: Dataset) -> np.ndarray:
        """[images, C]: the means of the backbone's last map, for a sample of the dataset."""
        cfg = self.trainer.cfg
        pixels_per_image = cfg.INPUT.MIN_SIZE_TEST * cfg.INPUT.MAX_SIZE_TEST or dataset.sizes.prod(1).mean()
        count = int(np.clip(_FEATURE_PIXELS / pixels_per_image, 2, REPORT_IMAGES))
        rows = []
        for example in chain.from_iterable(build_test_loader(cfg, spread_sample(dataset, count))):
            with autocast(self.trainer.device, self.trainer.half_dtype):
                pixels = detector.pixels(*detector.padded_images([example]))
                padded = ImageList.from_tensors(list(pixels), detector.backbone.size_divisibility).tensor
                padded = padded.contiguous(memory_format=torch.channels_last)
                *_, last_map = detector.backbone(padded).values()
            rows.append(last_map.float().mean((0, 2, 3)).cpu().numpy())
        return np.array([*chain.from_iterable(comm.all_gather(rows))])

    def _pictures(self, moment: str, detector: Detector, sample: Dataset) -> list[str]:
        """Save the sample's images with their detections, and return their names."""
        predictor = BatchPredictor(self.trainer.cfg, detector)
        classes = self.trainer.domains.classes
        found = detect(self.trainer.cfg, predictor, sample)
        found = found[found[:, 2] >= detector.usual_threshold]
        for image in range(len(sample) if comm.is_main_process() else 0):
            own = found[found[:, 0] == image]
            kinds = own[:, 1].astype(int).tolist()
            picture = scaled_with_boxes(sample.pixels(image), own[:, 3:], kinds, classes, _PICTURE_SIDE)
            save_picture(picture, self.folder / f"{moment}_{image}.jpg")
        return [Path(file).name for file in sample.files]
