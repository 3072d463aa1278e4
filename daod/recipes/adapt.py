"""A whole adaptation from datasets alone, with no config."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils.events import EventWriter

from ..checkpoint.import_detectron2 import as_daod_model
from ..checkpoint.saving import checkpoints
from ..checkpoint.settings import detector_name, same_detector, trained_detector, with_defaults
from ..config import as_overrides
from ..config.class_names import Classes, Renames, with_class_overrides
from ..data import load_domains
from ..data.class_matching import absent
from ..data.streams import LABELLED_TARGET
from ..distributed import from_first_rank
from ..engine.launch import launch
from ..engine.output import open_run
from ..engine.run import Start, read_start
from ..errors import DaodError
from .catalog import DEFAULT, FASTER_RCNN, RECIPES, has_dinov2, recipe_for, usual_config
from .running import Datasets, RunResult, entries, planned, recipe_config, run_settings, train_planned
from .source_free import SOURCE_FREE, source_free_recipe
from .summary import print_plan

_CONVERTED_MODEL = "model_start.pth"


def adapt(
    source: Datasets = None,
    target: Datasets = None,
    output: str | Path | None = None,
    val: Datasets = None,
    method: str = DEFAULT,
    overrides: Sequence[Any] = (),
    minutes: float | None = None,
    *,
    model: str | Path | None = None,
    target_labels: Datasets = None,
    classes: Classes = None,
    rename: Renames = None,
    num_gpus: int = 1,
    writers: Sequence[EventWriter] = (),
) -> RunResult:
    """Train into `output`, or go on with the run that is there.

    Args:
        source: one or several labelled datasets. With a `model` there may be none.
        target: one or several datasets whose labels are not read.
        val: one or several labelled datasets that are only scored.
        method: the recipe's name.
        overrides: KEY VALUE pairs, which win over every choice.
        minutes: the time to fit the default recipe into. A resumed run keeps its plan.
        model: a trained detector to start from: one of daod's, or Detectron2's Faster R-CNN with its YAML.
        target_labels: one or several datasets of labelled target images, which are trained on.
        classes, rename: the classes to train, by their new names; and each old name with its new one.
        num_gpus: the ranks to train on. Several are new processes, which get copies of the arguments.
        writers: further Detectron2 writers, which get the logged values.
    """
    if not (target and output and (source or model)):
        raise DaodError(
            "adapting needs a --target, an --output, and a labelled --source or a trained --model"
        )
    _check_choices(method, bool(source), minutes)
    if model and "MODEL.WEIGHTS" in overrides[::2]:
        raise DaodError("give either --model or MODEL.WEIGHTS, not both")
    settings = run_settings(source, target, val, output)
    overrides = with_class_overrides(overrides, classes, rename)
    cfg = recipe_config(usual_config(method), [*as_overrides(settings), *overrides])
    work = partial(
        _adapt, settings, overrides, output, method, minutes, model, entries(target_labels), writers
    )
    return launch(work, cfg.MODEL.DEVICE, num_gpus)


def _adapt(
    settings: dict[str, Any],
    overrides: Sequence[Any],
    output: str | Path,
    method: str,
    minutes: float | None,
    model: str | Path | None,
    labelled: tuple[str, ...],
    writers: Sequence[EventWriter],
) -> RunResult:
    """One rank's part."""
    cfg = recipe_config(usual_config(method), [*as_overrides(settings), *overrides])
    source = settings["DATASETS.TRAIN"]
    with open_run(cfg, quiet=True):
        if model:
            settings |= from_first_rank(partial(_starting_from, Path(model).expanduser(), cfg))
            cfg = recipe_config(usual_config(method), [*as_overrides(settings), *overrides])
        start = read_start(cfg, resume=True)
        if method == DEFAULT:
            method = _method_for(start, cfg, overrides)
        if minutes and method != DEFAULT:
            raise DaodError(f"--minutes fits only the default recipe: for {method}, set SOLVER.MAX_ITER")
        if labelled:
            settings |= _with_target_labels(labelled, method, source)
        config, steps = recipe_for(method, start.weights) if source else source_free_recipe(method)
        cfg = _with_classes_of(start, recipe_config(config, [*as_overrides(settings), *overrides]))
        if model:
            cfg = _without_burn_in(start, cfg)
        domains = load_domains(cfg, start.classes)
        cfg, chosen = planned(cfg, steps, start, domains, minutes)
        from_first_rank(partial(print_plan, cfg, method, domains, chosen))
        return train_planned(cfg, start, domains, output, writers)


def _check_choices(method: str, has_source: bool, minutes: float | None) -> None:
    if method not in RECIPES:
        raise DaodError(f"the method must be one of {', '.join(RECIPES)}, not {method!r}")
    if method != DEFAULT and not has_source:
        raise DaodError(f"--method {method} needs a --source; without one, leave out --method")
    if minutes is not None and not 0 < minutes < math.inf:
        raise DaodError(f"--minutes must be a positive number, not {minutes}")


def _starting_from(model: Path, cfg: CfgNode) -> dict[str, Any]:
    """A resumed run needs nothing of the model's file."""
    folder = Path(cfg.OUTPUT_DIR)
    if not checkpoints(folder):
        model = as_daod_model(model, cfg.DATASETS.CLASSES, folder / _CONVERTED_MODEL)
    return {"MODEL.WEIGHTS": str(model.resolve())}


def _without_burn_in(start: Start, cfg: CfgNode) -> CfgNode:
    """A trained model needs none, unless it has classes to learn. MRT's is its first stage."""
    settings = {"TEACHER.BURN_IN": 0.0, "MRT.STAGES.EPOCHS": (0, *cfg.MRT.STAGES.EPOCHS[1:])}
    if start.checkpoint and start.weights:
        settings = {key: start.weights.config[key] for key in settings}
    elif absent(cfg.DATASETS.CLASSES, start.classes):
        return cfg
    return with_defaults(cfg, settings, "since the model is trained")


def _method_for(start: Start, cfg: CfgNode, overrides: Sequence[Any]) -> str:
    """The first recipe for the kind of detector that the run starts from. The default trains no backbone."""
    detector = trained_detector(start.weights) if start.weights else None
    if has_dinov2(start.weights) and detector in (None, detector_name(cfg)):
        return DEFAULT
    if not cfg.DATASETS.TRAIN:
        return SOURCE_FREE
    for name in RECIPES:
        if detector and same_detector(detector, detector_name(recipe_config(name, overrides))):
            return name
    return FASTER_RCNN


def _with_target_labels(labelled: tuple[str, ...], method: str, source: tuple[str, ...]) -> dict[str, Any]:
    """Self-training gives them a share of each step. The published methods know only two streams."""
    if method in (DEFAULT, SOURCE_FREE):
        return {"DATASETS.STREAMS": tuple((LABELLED_TARGET, entry) for entry in labelled)}
    return {"DATASETS.TRAIN": source + labelled}


def _with_classes_of(start: Start, cfg: CfgNode) -> CfgNode:
    """A trained model keeps its classes, and the names that its data had for them."""
    if not (start.weights and start.classes):
        return cfg
    saved = start.weights.config
    kept = {
        "DATASETS.CLASSES": saved["DATASETS.CLASSES"] if start.checkpoint else start.classes,
        "DATASETS.RENAME": saved["DATASETS.RENAME"],
    }
    return with_defaults(cfg, kept, "as in the model")
