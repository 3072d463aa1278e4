"""What a run records for its report, so that the report needs neither the data nor the model."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.engine import HookBase
from detectron2.structures import ImageList
from detectron2.utils import comm
from PIL import Image

from ..data import Dataset, build_test_loader
from ..evaluation import Score, save_picture, score_detections
from ..evaluation.agreement import spread_sample
from ..evaluation.coco import detect
from ..evaluation.pictures import annotate
from ..modeling import BatchPredictor
from ..report.page import write_report
from ..report.run import EVIDENCE
from .checkpoint import save_atomically
from .testing import short_names

_FEATURE_IMAGES, _PICTURES, _PICTURE_SIDE = 60, 4, 640


class Evidence(HookBase):
    """Looks at the detector just before it first meets the target, and at the end. Then writes the report."""

    def before_train(self) -> None:
        trainer = self.trainer
        self.folder = Path(trainer.cfg.OUTPUT_DIR, EVIDENCE)
        self.adapts_from = next(
            (span.start for stage, span in trainer.schedule if span and stage.loads_target), None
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
        self._save("run", {"stages": stages, "protocol": protocol})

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
        domains, predictor = trainer.domains, BatchPredictor(trainer.cfg, trainer.delivered()[1])
        targets = domains.target or domains.test
        content: dict[str, Any] = {
            "steps": trainer.iter,
            "delivered_steps": trainer.delivered_steps,
            "scores": {},
            "pictures": [],
        }
        if targets:
            content["features"] = self._features(
                spread_sample(domains.source[0], _FEATURE_IMAGES), spread_sample(targets[0], _FEATURE_IMAGES)
            )
        if targets and detects:
            content["pictures"] = self._pictures(moment, predictor, spread_sample(targets[0], _PICTURES))
        if detects:
            content["scores"] = (
                self._scores(predictor)
                if moment == "before" or not self._known_scores
                else self._known_scores
            )
        self._save(moment, content)

    @property
    def _known_scores(self) -> dict[str, Score] | None:
        return self.trainer.scores.get("student" if self.trainer.stage.burn_in else "teacher")

    def _scores(self, predictor: BatchPredictor) -> dict[str, Score]:
        tests = self.trainer.domains.test
        return {
            name: score_detections(dataset, detect(self.trainer.cfg, predictor, dataset), {})
            for name, dataset in zip(short_names(tests), tests, strict=True)
        }

    @torch.no_grad()
    def _features(self, *sides: Dataset) -> list[list[list[float]]]:
        """Each image's mean of the backbone's last map, on the first two principal axes of both sides."""
        trainer, rows = self.trainer, list[list[np.ndarray]]()
        detector = trainer.teacher
        for dataset in sides:
            own = []
            for example in (
                example for batch in build_test_loader(trainer.cfg, dataset) for example in batch
            ):
                pixels = (example["image"].to(trainer.device) - detector.pixel_mean) / detector.pixel_std
                padded = ImageList.from_tensors([pixels], detector.backbone.size_divisibility).tensor
                own.append([*detector.backbone(padded).values()][-1].mean((0, 2, 3)).cpu().numpy())
            rows.append([row for share in comm.all_gather(own) for row in share])
        centred = np.nan_to_num(np.array(rows[0] + rows[1]) - np.mean(rows[0] + rows[1], 0))
        points = (centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T).tolist()
        return [points[: len(rows[0])], points[len(rows[0]) :]]

    def _pictures(self, moment: str, predictor: BatchPredictor, sample: Dataset) -> list[str]:
        found, classes = detect(self.trainer.cfg, predictor, sample), self.trainer.domains.classes
        found = found[found[:, 2] >= predictor.usual_threshold]
        for image in range(len(sample) if comm.is_main_process() else 0):
            picture, own = Image.fromarray(sample.pixels(image)), found[found[:, 0] == image]
            scale, kinds = _PICTURE_SIDE / max(picture.size), own[:, 1].astype(int).tolist()
            picture = picture.resize([max(round(side * scale), 1) for side in picture.size])
            annotate(picture, own[:, 3:] * scale, kinds, [classes[kind] for kind in kinds])
            save_picture(picture, self.folder / f"{moment}_{image}.jpg")
        return [Path(file).name for file in sample.files]
