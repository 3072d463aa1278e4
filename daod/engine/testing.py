"""Scoring a run's networks on its test sets."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from ..data import Dataset
from ..evaluation import Score, evaluate
from ..modeling import BatchPredictor

logger = logging.getLogger(__name__)


def short_names(datasets: Sequence[Dataset]) -> list[str]:
    """Distinct names that suit metrics and files: the shortest ends of the paths that differ."""
    paths = [re.split(r"/|::", dataset.name.removesuffix(".json").strip("/")) for dataset in datasets]
    for length in range(1, max(map(len, paths), default=0) + 1):
        names = [re.sub(r"[^\w.-]+", "_", "_".join(path[-length:])) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"test{number}" for number in range(1, len(datasets) + 1)]


def score_detectors(
    cfg: CfgNode,
    detectors: dict[str, nn.Module],
    datasets: Sequence[Dataset],
    when: str,
    folder: str = "inference",
) -> dict[str, dict[str, Score]]:
    """Log a table for each role and test set, and save the detections and scores under `folder`."""
    output = Path(cfg.OUTPUT_DIR, folder)
    scores: dict[str, dict[str, Score]] = {}
    for role, detector in detectors.items():
        predictor = BatchPredictor(cfg, detector)
        for name, dataset in zip(short_names(datasets), datasets, strict=True):
            score = evaluate(cfg, predictor, dataset, output / f"{name}_{role}_detections.json")
            logger.info("%s on %s, %s:\n%s", role.capitalize(), dataset.name, when, score.table())
            scores.setdefault(role, {})[name] = score
    if scores and comm.is_main_process():
        (output / "results.json").write_text(json.dumps(scores, default=asdict, indent=2))
    return scores
