"""Whole runs: from a config to a trained model, or to the scores of a saved one."""

import logging
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import EventWriter

from ..checkpoint.saving import (
    FINAL_MODEL,
    checkpoints,
    read_last_checkpoint,
    require_same_run,
    save_atomically,
)
from ..checkpoint.settings import (
    configure,
    describes_detector,
    detector_setting,
    evaluation_settings,
    with_class_count,
    with_settings,
)
from ..checkpoint.trained_images import trained_images, with_domains
from ..checkpoint.trained_size import size_record
from ..checkpoint.weight_files import Weights, own_weights, read_weights
from ..checkpoint.weights import load_weights
from ..config import validate, validate_batch
from ..config.origin import RUN_CONFIG
from ..data import Domains, load_domains, load_test_sets, open_dataset
from ..data.overlap import is_the_source, require_unseen
from ..errors import DaodError
from ..evaluation import Score
from ..methods import build_detector
from .batch_split import BATCH_KEYS, with_divisible_batches
from .fitting import EFFORT_KEYS, fitted_to_data
from .labeller import Labeller
from .manifest import Manifest, manifest_digest, manifest_of, require_same_data, save_manifest
from .memory import fit_to_memory
from .output import locked
from .testing import score_detectors
from .trainer import Trainer

logger = logging.getLogger(__name__)

_DATA_DIGEST = "data_digest"  # in a checkpoint's records
_LABELLER_DIGEST = "labeller_digest"


@dataclass(frozen=True)
class Start:
    """What a run starts from.

    Args:
        weights: MODEL.WEIGHTS, the checkpoint's detector, or None for random weights.
        checkpoint: the training state, if the run is resumed.
        labeller: the model in TEACHER.LABELLER.
    """

    weights: Weights | None
    checkpoint: dict[str, Any] | None = None
    labeller: Labeller | None = None

    @property
    def classes(self) -> list[str]:
        """Those of a trained daod model."""
        return (self.weights.classes or []) if self.weights else []

    @property
    def trained_models(self) -> list[Weights]:
        """Those whose knowledge passes into the run's model."""
        models = [self.labeller.weights] if self.labeller else []
        return [*models, self.weights] if self.weights and self.classes else models

    def earlier_choices(self, given: Collection[str]) -> dict[str, Any]:
        """A resumed run's values for the keys that the user has given neither then nor now."""
        if not (self.checkpoint and self.weights):
            return {}
        given_keys = {*given, *self.weights.config.get("GIVEN_KEYS", ())}
        return {key: value for key, value in self.weights.config.items() if key not in given_keys}


def read_start(cfg: CfgNode, resume: bool) -> Start:
    """With `resume`, the last checkpoint in OUTPUT_DIR if there is one. Otherwise MODEL.WEIGHTS."""
    folder = Path(cfg.OUTPUT_DIR)
    labeller = Labeller(cfg) if cfg.TEACHER.LABELLER else None
    if resume and (checkpoint := read_last_checkpoint(folder)):
        if checkpoint["records"].get(_LABELLER_DIGEST) != (labeller and labeller.digest):
            raise DaodError(f"the run in {folder} has another teacher, or none: choose another output folder")
        return Start(own_weights(str(folder), checkpoint), checkpoint, labeller)
    if checkpoints(folder) or (folder / FINAL_MODEL).exists():
        advice = "no checkpoint to resume from" if resume else "add --resume to continue it"
        raise DaodError(f"{folder} holds an earlier run: {advice}, or choose another OUTPUT_DIR")
    return Start(read_weights(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None, labeller=labeller)


def build_trainer(cfg: CfgNode, resume: bool = False, writers: Sequence[EventWriter] = ()) -> Trainer:
    """Check the config and the data, then start from MODEL.WEIGHTS or from the last checkpoint."""
    validate(cfg)
    with locked(cfg.OUTPUT_DIR):
        start = read_start(cfg, resume)
        known_classes = start.labeller.model.classes if start.labeller else []
        return trainer_from(cfg, start, load_domains(cfg, start.classes or known_classes), writers)


def trainer_from(
    cfg: CfgNode, start: Start, domains: Domains, writers: Sequence[EventWriter] = ()
) -> Trainer:
    """The rest of `build_trainer`, for a caller that has locked OUTPUT_DIR and has read the data."""
    if not (isinstance(writers, Sequence) and all(isinstance(own, EventWriter) for own in writers)):
        raise DaodError(f"writers must be a list of Detectron2's EventWriter objects, not {writers!r}")
    folder = Path(cfg.OUTPUT_DIR)
    manifest = manifest_of(domains)
    if start.checkpoint:
        cfg = _resumed_config(cfg, start, domains, manifest)
    else:
        cfg = fitted_to_data(configure(cfg, domains.classes, start.weights), domains, start.weights)
        cfg = with_divisible_batches(cfg, domains)
        if cfg.SEED < 0:
            cfg.SEED = comm.all_gather(secrets.randbits(31))[0]
    validate(cfg)
    validate_batch(cfg, comm.get_world_size())
    cfg.freeze()

    if start.labeller:
        start.labeller.require_classes(domains.classes)
    seen = with_domains({}, domains)
    for model in start.trained_models:
        own = trained_images(model)
        test = [
            require_unseen(dataset, own, model.origin, is_the_source(dataset, domains.source))
            for dataset in domains.test
        ]
        domains = replace(domains, test=test)
        seen = {key: torch.cat([seen[key], own[key]]).unique() for key in seen}

    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    trainer = Trainer(cfg, domains, None if start.checkpoint else start.weights, start.labeller, writers)
    if start.checkpoint:
        trainer.load_state_dict(start.checkpoint)
    elif start.labeller and not domains.source:
        trainer.source_statistics = start.labeller.source_statistics(domains.classes)
    elif start.weights and not domains.source:
        trainer.source_statistics = start.weights.source_statistics
    trainer.records |= seen | {_DATA_DIGEST: manifest_digest(manifest)} | size_record(domains, start.weights)
    if start.labeller:
        trainer.records[_LABELLER_DIGEST] = start.labeller.digest
    fit_to_memory(trainer)
    if comm.is_main_process():
        save_atomically(cfg.dump(), folder / RUN_CONFIG)
        save_manifest(manifest, folder)
    precision = trainer.half_dtype or torch.float32
    logger.info(
        "Classes: %s. Seed %d, %s on %s", ", ".join(domains.classes), cfg.SEED, precision, trainer.device
    )
    return trainer


def _resumed_config(cfg: CfgNode, start: Start, domains: Domains, manifest: Manifest) -> CfgNode:
    """The config with what daod chose when the run began. Other data, or other keys, are refused."""
    assert start.checkpoint and start.weights
    saved = start.weights
    chosen = {
        key: value
        for key, value in start.earlier_choices(cfg.GIVEN_KEYS).items()
        if describes_detector(key) or key in (*EFFORT_KEYS, *BATCH_KEYS)
    }
    if saved.config["MODEL.WEIGHTS"]:  # which may have set the kind of detector
        chosen |= detector_setting(cfg, saved)
    if cfg.SEED < 0:
        chosen["SEED"] = saved.config["SEED"]
    cfg = with_settings(with_class_count(cfg, domains.classes), chosen | saved.settings, "as the run had it")

    compared = cfg.clone()
    compared.TEACHER.LABELLER = saved.config.get("TEACHER.LABELLER", "")  # the same model may have moved
    if _DATA_DIGEST in saved.records:
        require_same_data(manifest, saved.records[_DATA_DIGEST], Path(cfg.OUTPUT_DIR))
        for name in ("TRAIN", "TARGET", "STREAMS"):  # the same data may have moved
            compared.DATASETS[name] = saved.config[f"DATASETS.{name}"]
    require_same_run(compared, domains.classes, start.checkpoint)
    return cfg


def train(
    cfg: CfgNode, resume: bool = False, writers: Sequence[EventWriter] = ()
) -> dict[str, dict[str, Score]]:
    """Train, save OUTPUT_DIR/model_final.pth, and return the final scores by role and test set.

    Args:
        resume: whether to go on from the last checkpoint in OUTPUT_DIR.
        writers: further Detectron2 writers, which get the logged values on the first rank.
    """
    with locked(cfg.OUTPUT_DIR):
        trainer = build_trainer(cfg, resume, writers)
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
    cfg = configure(with_settings(cfg, evaluation_settings(weights), "as the weights need"), classes, weights)
    if not cfg.DATASETS.RENAME:
        cfg.DATASETS.RENAME = weights.config.get("DATASETS.RENAME", ())
    detector = build_detector(cfg)
    load_weights(detector, weights, classes, whole=True)

    # Only then is the source read: a model's user may not have it.
    tests_on_source = set(cfg.DATASETS.TRAIN) & set(cfg.DATASETS.TEST)
    source = [open_dataset(str(entry)) for entry in cfg.DATASETS.TRAIN if tests_on_source]
    seen = trained_images(weights, cfg.DATASETS.TRAIN)
    test_sets = [
        require_unseen(dataset, seen, weights.origin, is_the_source(dataset, source))
        for dataset in load_test_sets(cfg, classes)
    ]
    with locked(cfg.OUTPUT_DIR):
        return score_detectors(
            cfg, {weights.role: detector}, test_sets, f"from {weights.origin}", "evaluation"
        )
