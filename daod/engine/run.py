"""Whole runs: from a config to a trained model, or to the scores of a saved one."""

import logging
import secrets
from dataclasses import replace
from pathlib import Path

import torch
import yaml
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from ..checkpoint.saving import (
    FINAL_MODEL,
    checkpoints,
    read_last_checkpoint,
    require_same_run,
    save_atomically,
)
from ..checkpoint.weight_files import Weights, own_weights, read_weights
from ..checkpoint.weights import configure, load_weights
from ..config import validate, validate_batch
from ..data import Domains, load_domains, load_test_sets
from ..errors import DaodError
from ..evaluation import Score
from ..methods import build_detector
from .testing import score_detectors
from .trainer import Trainer

logger = logging.getLogger(__name__)


def start_logging(cfg: CfgNode, quiet: bool = False) -> None:
    """Log to a file in OUTPUT_DIR and to the console, which if `quiet` gets only warnings."""
    try:
        for name in ("detectron2", "fvcore", "daod"):
            console, *_ = setup_logger(
                str(Path(cfg.OUTPUT_DIR, "log.txt")), comm.get_rank(), name=name
            ).handlers
            console.setLevel(logging.WARNING if quiet else logging.DEBUG)
    except OSError as error:
        raise DaodError(f"cannot write to OUTPUT_DIR {cfg.OUTPUT_DIR}: {error.strerror}") from error
    logging.getLogger("detectron2.evaluation.fast_eval_api").setLevel(logging.WARNING)


def build_trainer(cfg: CfgNode, resume: bool = False, domains: Domains | None = None) -> Trainer:
    """Check the config and the data, then start from MODEL.WEIGHTS or from the last checkpoint."""
    validate(cfg)
    validate_batch(cfg, comm.get_world_size())
    folder = Path(cfg.OUTPUT_DIR)
    checkpoint = read_last_checkpoint(folder) if resume else None
    if not checkpoint and (checkpoints(folder) or (folder / FINAL_MODEL).exists()):
        advice = "no checkpoint to resume from" if resume else "add --resume to continue it"
        raise DaodError(f"{folder} holds an earlier run: {advice}, or choose another OUTPUT_DIR")
    weights: Weights | None
    if checkpoint:
        weights = own_weights(str(folder), checkpoint)
    else:
        weights = read_weights(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
    domains = domains or load_domains(cfg)
    cfg = configure(cfg, domains.classes, weights)
    if cfg.SEED < 0:
        saved_seed = yaml.safe_load(checkpoint["config"])["SEED"] if checkpoint else None
        cfg.SEED = comm.all_gather(secrets.randbits(31))[0] if saved_seed is None else saved_seed
    cfg.freeze()
    if checkpoint:
        require_same_run(cfg, domains.classes, checkpoint)

    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    trainer = Trainer(cfg, domains, None if checkpoint else weights)
    if checkpoint:
        trainer.load_state_dict(checkpoint)
    if comm.is_main_process():
        save_atomically(cfg.dump(), folder / "config.yaml")
    precision = trainer.half_dtype or torch.float32
    logger.info(
        "Classes: %s. Seed %d, %s on %s", ", ".join(domains.classes), cfg.SEED, precision, trainer.device
    )
    return trainer


def train(cfg: CfgNode, resume: bool = False) -> dict[str, dict[str, Score]]:
    """Train, save OUTPUT_DIR/model_final.pth, and return the final scores by role and test set."""
    trainer = build_trainer(cfg, resume)
    trainer.train()
    logger.info("Saved the detector to %s", Path(cfg.OUTPUT_DIR, FINAL_MODEL))
    return trainer.scores


def evaluate_model(cfg: CfgNode, resume: bool = False) -> dict[str, dict[str, Score]]:
    """Score MODEL.WEIGHTS, or with `resume` the detector in OUTPUT_DIR's last checkpoint."""
    validate(cfg)
    if not cfg.DATASETS.TEST:
        raise DaodError("DATASETS.TEST is empty: there is nothing to evaluate on")
    last = checkpoints(Path(cfg.OUTPUT_DIR))[-1:] if resume else []
    if not (last or cfg.MODEL.WEIGHTS):
        raise DaodError("MODEL.WEIGHTS is empty: give the model to evaluate")
    weights = read_weights(str(last[0]) if last else cfg.MODEL.WEIGHTS)
    if weights.classes is None and not cfg.DATASETS.TRAIN:
        raise DaodError(f"{weights.origin} names no classes: give a trained model, or its DATASETS.TRAIN")
    classes = weights.classes or load_domains(cfg).classes
    cfg = configure(cfg, classes, replace(weights, settings=weights.settings | weights.geometry))
    detector = build_detector(cfg)
    load_weights(detector, weights, classes, whole=True)
    test_sets = load_test_sets(cfg, classes)
    return score_detectors(cfg, {weights.role: detector}, test_sets, f"from {weights.origin}", "evaluation")
