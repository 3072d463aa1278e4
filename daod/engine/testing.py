"""Scoring a run's networks on its test sets."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint.saving import save_atomically
from ..data import Dataset
from ..evaluation import Score, score_detector
from ..evaluation.coco import coco_results
from ..modeling import Detector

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
    detectors: dict[str, Detector],
    datasets: Sequence[Dataset],
    when: str,
    folder: str = "inference",
) -> dict[str, dict[str, Score]]:
    """Log a table for each role and test set, and save the detections and scores under `folder`.

    Args:
        detectors: plain detectors, by role.
        when: for the log, such as "after 500 steps".
    Returns:
        The scores by role and by the test set's short name.
    """
    output = Path(cfg.OUTPUT_DIR, folder)
    scores: dict[str, dict[str, Score]] = {}
    for role, detector in detectors.items():
        for name, dataset in zip(short_names(datasets), datasets, strict=True):
            score, detections = score_detector(cfg, detector, dataset)
            logger.info("%s on %s, %s:\n%s", role.capitalize(), dataset.name, when, score.table())
            scores.setdefault(role, {})[name] = score
            if comm.is_main_process():
                _save_detections(detections, dataset, output / f"{name}_{role}_detections.json")
    if scores and comm.is_main_process():
        save_atomically(json.dumps(scores, default=asdict, indent=2), output / "results.json")
    return scores


def _save_detections(detections: np.ndarray, dataset: Dataset, path: Path) -> None:
    """As a COCO results list, without the classes that the set has no box of, and perhaps no id for."""
    scored = detections[np.isin(detections[:, 1], dataset.box_classes)]
    save_atomically(json.dumps(coco_results(scored, dataset.image_ids, dataset.category_ids)), path)
