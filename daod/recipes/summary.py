"""What `daod adapt` and `daod distill` print before and after they train."""

import time
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from tabulate import tabulate

from ..checkpoint.saving import FINAL_MODEL
from ..checkpoint.settings import detector_name
from ..config.origin import RUN_CONFIG
from ..data import Dataset, Domains, build_test_loader
from ..data.cache import TensorCache
from ..data.checks import spread_sample
from ..engine import Trainer
from ..modeling import BatchPredictor, Detector, DINOv2
from .foundation import Estimator, cache_gib

_TIMED_IMAGES = 4  # of which the first only warms up


def print_plan(cfg: CfgNode, method: str, domains: Domains, chosen: dict[str, Any]) -> None:
    backbone = cfg.MODEL.BACKBONE.NAME
    if "resnet" in backbone:
        backbone = f"ResNet-{cfg.MODEL.RESNETS.DEPTH}"
    classes = ", ".join(domains.classes)
    source = sum(map(len, domains.source))
    labelled = sum(map(len, domains.labelled)) - source
    facts = {
        "Source": f"{source} images of {classes}" if source else f"none; the classes are {classes}",
        "Target": f"{sum(map(len, domains.target))} images"
        + (f", and {labelled} with labels" if labelled else ""),
        "Method": f"{method}: {detector_name(cfg)} on {backbone}, on {cfg.MODEL.DEVICE}",
        "Weights": cfg.MODEL.WEIGHTS or "none",
    }
    if cfg.INPUT.VIEWS.ENABLED and backbone == "DINOv2":
        if gib := cache_gib(cfg, domains):
            facts["Cache"] = f"up to {gib:.1f} GiB in {TensorCache.from_config(cfg).folder}"
        minutes = max(Estimator(cfg, domains).minutes(cfg), 1)
        facts["Time"] = f"about {minutes:.0f} min for the whole run, less what is cached"
    rows = [(name, str(value)) for name, value in (facts | chosen).items()]
    print(tabulate(rows, disable_numparse=True), flush=True)


def print_outcome(trainer: Trainer, output: Path, seconds: float) -> None:
    for scores in trainer.scores.values():
        for score in scores.values():
            print(score.table())
    threshold = trainer.delivered()[1].usual_threshold
    print(f"The detector is {output / FINAL_MODEL}, with a threshold of {threshold:.2f}")
    print(f"Its training config is {output / RUN_CONFIG}")
    if trainer.cfg.TEST.REPORT:
        print(f"The report is {output / 'report.html'}")
    print(f"It takes {1000 * seconds:.0f} ms per image on {trainer.device}")
    if isinstance(trainer.teacher.backbone, DINOv2):
        print("`daod distill` turns it into a faster one")


def seconds_per_image(cfg: CfgNode, detector: Detector, dataset: Dataset) -> float:
    if isinstance(detector.backbone, DINOv2):
        detector.backbone.cache = None
    predictor = BatchPredictor(cfg, detector)
    times = []
    for inputs in build_test_loader(cfg, spread_sample(dataset, _TIMED_IMAGES)):
        for example in inputs:
            started = time.perf_counter()
            predictor([example])
            times.append(time.perf_counter() - started)
    return min(times)
