"""A whole adaptation from datasets alone, with no config."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint.settings import detector_name, same_detector, trained_detector, with_settings
from ..config import as_overrides
from ..data import load_domains
from ..engine.output import open_run
from ..engine.run import Start, read_start
from ..errors import DaodError
from .catalog import DEFAULT, FASTER_RCNN, RECIPES, recipe_for, usual_config
from .running import Datasets, RunResult, planned, recipe_config, run_settings, train_planned
from .summary import print_plan


def adapt(
    source: Datasets,
    target: Datasets,
    output: str | Path,
    val: Datasets = None,
    method: str = DEFAULT,
    overrides: Sequence[Any] = (),
    minutes: float | None = None,
) -> RunResult:
    """Train into `output`, or go on with the run that is there.

    Args:
        source: one or several labelled datasets.
        target: one or several datasets whose labels are not read.
        val: one or several labelled datasets that are only scored.
        method: the recipe's name.
        overrides: KEY VALUE pairs, which win over every choice.
        minutes: the time to fit the default recipe into. A resumed run keeps its plan.
    """
    if method not in RECIPES:
        raise DaodError(f"the method must be one of {', '.join(RECIPES)}, not {method!r}")
    if not (source and target):
        raise DaodError("adapting needs a labelled source and a target")
    if minutes is not None and not 0 < minutes < math.inf:
        raise DaodError(f"--minutes must be a positive number, not {minutes}")
    overrides = [*as_overrides(run_settings(source, target, val, output)), *overrides]
    cfg = recipe_config(method, overrides)
    with open_run(cfg, quiet=True):
        start = read_start(cfg, resume=True)
        if method == DEFAULT:
            method = _method_for(start, overrides)
        if minutes and method != DEFAULT:
            raise DaodError(f"--minutes fits only the default recipe: for {method}, set SOLVER.MAX_ITER")
        config, steps = recipe_for(method, start.weights) if source else (method, SOURCE_FREE_STEPS[method])
        cfg = _with_classes_of(start, recipe_config(config, [*as_overrides(settings), *overrides]))
        if model and "MRT.STAGES.EPOCHS" not in cfg.GIVEN_KEYS:  # whose burn-in is its first stage
            cfg.MRT.STAGES.EPOCHS = (0, *cfg.MRT.STAGES.EPOCHS[1:])
        domains = load_domains(cfg, start.classes)
        cfg, chosen = planned(cfg, RECIPES[method], start, domains, minutes)
        print_plan(cfg, method, domains, chosen)
        return train_planned(cfg, start, domains, output)


def _method_for(start: Start, overrides: Sequence[Any]) -> str:
    """The first recipe for the kind of detector that the run starts from. The default trains no backbone."""
    detector = trained_detector(start.weights) if start.weights else None
    if detector is None:
        is_dinov2 = start.weights and start.weights.config.get("MODEL.BACKBONE.NAME") == "DINOv2"
        return DEFAULT if is_dinov2 else FASTER_RCNN
    for name in RECIPES:
        if same_detector(detector, detector_name(recipe_config(name, overrides))):
            return name
    return FASTER_RCNN


def _with_classes_of(start: Start, cfg: CfgNode) -> CfgNode:
    """A trained model keeps its classes, and the names that its data had for them."""
    if not (start.weights and start.classes):
        return cfg
    saved = start.weights.config
    kept = {
        "DATASETS.CLASSES": saved["DATASETS.CLASSES"] if start.checkpoint else start.classes,
        "DATASETS.RENAME": saved["DATASETS.RENAME"],
    }
    return with_settings(
        cfg, {key: kept[key] for key in kept if key not in cfg.GIVEN_KEYS}, "as in the model"
    )
