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
from ..evaluation import Score, save_picture, score_detections
from ..evaluation.coco import detect
from ..evaluation.pictures import scaled_with_boxes
from ..layers.precision import autocast
from ..modeling import BatchPredictor
from ..report.page import write_report
from ..report.run import EVIDENCE
from .stages import loaded_streams
from .testing import short_names

_FEATURE_IMAGES, _PICTURES, _PICTURE_SIDE = 60, 4, 640


def _principal_points(*sides: np.ndarray) -> list[list[list[float]]]:
    """Each side's rows on the first two principal axes of all of them."""
    rows = np.nan_to_num(np.array([*chain(*sides)]))
    centred = rows - rows.mean(0)
    points = centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T
    return [part.tolist() for part in np.split(points, [len(sides[0])])]


class ReportData(HookBase):
    """Looks at the detector just before it first meets the target, and at the end. Then writes the report."""

    def before_train(self) -> None:
        trainer = self.trainer
        self.folder = Path(trainer.cfg.OUTPUT_DIR, EVIDENCE)
        self.adapts_from = next(
            (span.start for stage, span in trainer.schedule if span and "target" in stage.streams), None
        )
        stages = [(stage.name, span.start) for stage, span in trainer.schedule if span]
        device = torch.cuda.get_device_name(trainer.device) if trainer.device.type == "cuda" else "CPU"
        source, target = (sum(map(len, side)) for side in (trainer.domains.source, trainer.domains.target))
        protocol = {
            "Images": f"{source} source, {target} target",
            "Hardware": f"{comm.get_world_size()} × {device}",
            "Precision": str(trainer.half_dtype or torch.float32),
            "Versions": f"daod {version('daod')}, PyTorch {torch.__version__}",
        }
        source_only = not any(
            "target" in loaded_streams(trainer.cfg, stage) for stage, span in trainer.schedule if span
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
        domains, predictor = trainer.domains, BatchPredictor(trainer.cfg, detector)
        targets = domains.target or domains.test
        content: dict[str, Any] = {
            "steps": trainer.iter,
            "scores": {},
            "pictures": [],
        }
        if targets and all(
            hasattr(trainer.teacher, name) for name in ("backbone", "pixel_mean", "pixel_std")
        ):
            sides = (spread_sample(datasets[0], _FEATURE_IMAGES) for datasets in (domains.source, targets))
            content["features"] = _principal_points(*map(self._features, sides))
        if targets and detects:
            content["pictures"] = self._pictures(moment, predictor, spread_sample(targets[0], _PICTURES))
        if detects:
            known = trainer.scores.get(role) if moment == "after" else None
            content["scores"] = known or self._scores(predictor)
        self._save(moment, content)

    def _scores(self, predictor: BatchPredictor) -> dict[str, Score]:
        tests = self.trainer.domains.test
        return {
            name: score_detections(dataset, detect(self.trainer.cfg, predictor, dataset), {})
            for name, dataset in zip(short_names(tests), tests, strict=True)
        }

    @torch.no_grad()
    def _features(self, dataset: Dataset) -> np.ndarray:
        """[images, C]: the means of the backbone's last map."""
        detector, rows = self.trainer.teacher, []
        for example in chain.from_iterable(build_test_loader(self.trainer.cfg, dataset)):
            pixels = (example["image"].to(self.trainer.device) - detector.pixel_mean) / detector.pixel_std
            padded = ImageList.from_tensors([pixels], detector.backbone.size_divisibility).tensor
            padded = padded.contiguous(memory_format=torch.channels_last)
            with autocast(self.trainer.device, self.trainer.half_dtype):
                *_, last_map = detector.backbone(padded).values()
            rows.append(last_map.float().mean((0, 2, 3)).cpu().numpy())
        return np.array([*chain.from_iterable(comm.all_gather(rows))])

    def _pictures(self, moment: str, predictor: BatchPredictor, sample: Dataset) -> list[str]:
        found, classes = detect(self.trainer.cfg, predictor, sample), self.trainer.domains.classes
        found = found[found[:, 2] >= predictor.usual_threshold]
        for image in range(len(sample) if comm.is_main_process() else 0):
            own = found[found[:, 0] == image]
            kinds = own[:, 1].astype(int).tolist()
            picture = scaled_with_boxes(sample.pixels(image), own[:, 3:], kinds, classes, _PICTURE_SIDE)
            save_picture(picture, self.folder / f"{moment}_{image}.jpg")
        return [Path(file).name for file in sample.files]
