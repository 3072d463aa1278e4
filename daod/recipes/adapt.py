"""A whole adaptation from datasets alone, with no config."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint.outside import is_faster_rcnn
from ..checkpoint.settings import (
    configure,
    detector_name,
    followed_settings,
    same_detector,
    trained_detector,
    with_settings,
)
from ..config import apply_overrides, as_overrides, default_config, load_config, lookup, validate
from ..data import Domains, load_domains
from ..data.catalog import absolute
from ..engine.fitting import object_limits
from ..engine.output import open_run
from ..engine.run import Start, read_start, trainer_from
from ..errors import DaodError, Stopped
from .catalog import DEFAULT, FASTER_RCNN, RECIPES, choices, starting_config
from .progress import Progress
from .summary import print_outcome, print_plan

Datasets = str | Path | Sequence[str | Path]

# A Detectron2 detector's file does not say which anchors it has. These are its model zoo's.
_ZOO_ANCHORS = {
    "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256], [512]],
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[0.5, 1.0, 2.0]],
}


def adapt(
    source: Datasets,
    target: Datasets,
    output: str | Path,
    val: Datasets | None = None,
    method: str = DEFAULT,
    overrides: Sequence[Any] = (),
    minutes: float | None = None,
) -> None:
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
    settings = {
        "DATASETS.TRAIN": _entries(source),
        "DATASETS.TARGET": _entries(target),
        "DATASETS.TEST": _entries(val or ()),
        "OUTPUT_DIR": str(Path(output).expanduser().resolve()),
        "TEST.MODELS": "teacher",
    }
    overrides = [*as_overrides(settings), *overrides]
    cfg = _recipe_config(method, overrides)
    with open_run(cfg, quiet=True):
        start = read_start(cfg, resume=True)
        if method == DEFAULT:
            method = _method_for(start, overrides)
        if minutes and method != DEFAULT:
            raise DaodError(f"--minutes fits only the default recipe: for {method}, set SOLVER.MAX_ITER")
        cfg = _with_classes_of(start, _recipe_config(method, overrides))
        domains = load_domains(cfg, start.classes)
        cfg, chosen = _planned(cfg, method, start, domains, None if start.checkpoint else minutes)
        print_plan(cfg, method, domains, chosen)

        trainer = trainer_from(cfg, start, domains)
        if trainer.start_iter:
            print(f"Resuming after {trainer.start_iter} steps", flush=True)
        trainer.register_hooks([Progress()])
        try:
            trainer.train()
        except Stopped:
            message = f"stopped and saved after {trainer.iter + 1} steps; the same command goes on from there"
            raise Stopped(message, trainer.stop_signal) from None

    print_outcome(trainer, Path(output))


def _entries(datasets: Datasets) -> tuple[str, ...]:
    several = [datasets] if isinstance(datasets, str | Path) else datasets
    return tuple(absolute(str(entry)) for entry in several)


def _recipe_config(method: str, overrides: Sequence[Any]) -> CfgNode:
    given = dict(zip(overrides[::2], overrides[1::2], strict=False))
    device = given.get("MODEL.DEVICE", default_config().MODEL.DEVICE)
    cfg = load_config(starting_config(method, device), overrides)
    validate(cfg)
    return cfg


def _method_for(start: Start, overrides: Sequence[Any]) -> str:
    """The first recipe for the kind of detector that the run starts from. The default trains no backbone."""
    detector = trained_detector(start.weights) if start.weights else None
    if detector is None:
        is_dinov2 = start.weights and start.weights.config.get("MODEL.BACKBONE.NAME") == "DINOv2"
        return DEFAULT if is_dinov2 else FASTER_RCNN
    for name in RECIPES:
        if same_detector(detector, detector_name(_recipe_config(name, overrides))):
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


def _planned(
    cfg: CfgNode, method: str, start: Start, domains: Domains, minutes: float | None
) -> tuple[CfgNode, dict[str, Any]]:
    """The config with the recipe's choices, and those choices."""
    cfg = configure(cfg, domains.classes, start.weights)
    fixed: dict[str, Any] = {}
    if start.checkpoint:
        fixed = start.earlier_choices(cfg.GIVEN_KEYS)
        fixed.pop("SOLVER.ACCUMULATION_STEPS", None)  # the GPU may be another one
    elif start.weights and start.classes:
        too_low = object_limits(cfg, domains)
        followed = followed_settings(cfg, start.weights)
        fixed = {key: value for key, value in followed.items() if key not in too_low}
    elif start.weights and is_faster_rcnn(start.weights.tensors):
        fixed = dict(_ZOO_ANCHORS)
    fixed |= {key: lookup(cfg, key) for key in cfg.GIVEN_KEYS}
    chosen = choices(cfg, method, domains, fixed, minutes)
    apply_overrides(cfg, as_overrides(chosen))
    return cfg, chosen
