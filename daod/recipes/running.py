"""What the commands that train from datasets alone share: their config, their plan and their run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import EventWriter

from ..checkpoint.outside import is_faster_rcnn
from ..checkpoint.saving import FINAL_MODEL
from ..checkpoint.settings import configure, followed_settings
from ..config import apply_overrides, as_overrides, default_config, load_config, lookup, validate
from ..data import Domains
from ..data.catalog import absolute
from ..distributed import from_first_rank
from ..engine.fitting import object_limits
from ..engine.run import Start, trainer_from
from ..errors import Stopped
from ..evaluation import Score
from .catalog import starting_config
from .planning import Plan, Step
from .progress import Progress
from .summary import print_outcome, seconds_per_image

Datasets = str | Path | Sequence[str | Path] | None

# A Detectron2 detector's file does not say which anchors it has. These are its model zoo's.
_ZOO_ANCHORS = {
    "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256], [512]],
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[0.5, 1.0, 2.0]],
}


@dataclass(frozen=True)
class RunResult:
    """What a finished run has made.

    Attributes:
        model: the file that `daod.Predictor`, `daod.evaluate` and `daod.export` take.
        report: the HTML page; None with TEST.REPORT off.
        scores: the model's on each `val` set, by that set's short name.
        seconds_per_image: the model's time on the device that trained it.
    """

    model: Path
    report: Path | None
    scores: dict[str, Score]
    seconds_per_image: float


def entries(datasets: Datasets) -> tuple[str, ...]:
    """As a DATASETS key takes them."""
    several = [datasets] if isinstance(datasets, str | Path) else datasets or ()
    return tuple(absolute(str(entry)) for entry in several)


def run_settings(source: Datasets, target: Datasets, val: Datasets, output: str | Path) -> dict[str, Any]:
    return {
        "DATASETS.TRAIN": entries(source),
        "DATASETS.TARGET": entries(target),
        "DATASETS.TEST": entries(val),
        "OUTPUT_DIR": str(Path(output).expanduser().resolve()),
        "TEST.MODELS": "teacher",
    }


def recipe_config(name: str, overrides: Sequence[Any]) -> CfgNode:
    """The shipped config of that name for the run's device, with the KEY VALUE pairs."""
    given = dict(zip(overrides[::2], overrides[1::2], strict=False))
    device = given.get("MODEL.DEVICE", default_config().MODEL.DEVICE)
    cfg = load_config(starting_config(name, device), overrides)
    validate(cfg)
    return cfg


def choices(
    cfg: CfgNode,
    steps: Sequence[Step],
    domains: Domains,
    fixed: Mapping[str, Any],
    minutes: float | None = None,
) -> dict[str, Any]:
    """Values for config keys. Those that are `fixed` stay, and the others follow from them."""
    plan = Plan(cfg.clone(), domains, fixed, minutes)
    for step in steps:
        step(plan)
    return plan.chosen


def planned(
    cfg: CfgNode, steps: Sequence[Step], start: Start, domains: Domains, minutes: float | None = None
) -> tuple[CfgNode, dict[str, Any]]:
    """The config with what the planning `steps` choose, and those choices. A resumed run keeps its own."""
    cfg = configure(cfg, domains.classes, start.weights)
    fixed: dict[str, Any] = {}
    if start.checkpoint:
        fixed = start.earlier_choices(cfg.GIVEN_KEYS)
    elif start.weights and start.classes:
        too_low = object_limits(cfg, domains) if domains.labelled else {}
        followed = followed_settings(cfg, start.weights)
        fixed = {key: value for key, value in followed.items() if key not in too_low}
    elif start.weights and is_faster_rcnn(start.weights.tensors):
        fixed = dict(_ZOO_ANCHORS)
    fixed |= {key: lookup(cfg, key) for key in cfg.GIVEN_KEYS}
    # A time budget makes the choices depend on a test of speed, which each rank would pass differently.
    chosen = from_first_rank(
        partial(choices, cfg, steps, domains, fixed, None if start.checkpoint else minutes)
    )
    apply_overrides(cfg, as_overrides(chosen))
    return cfg, chosen


def train_planned(
    cfg: CfgNode, start: Start, domains: Domains, output: str | Path, writers: Sequence[EventWriter] = ()
) -> RunResult:
    """Train with a progress bar, inside `open_run`, and print the outcome.

    Args:
        output: OUTPUT_DIR as the user wrote it.
    """
    trainer = trainer_from(cfg, start, domains, writers)
    if comm.is_main_process():
        if trainer.start_iter:
            print(f"Resuming after {trainer.start_iter} steps", flush=True)
        trainer.register_hooks([Progress()])
    try:
        trainer.train()
    except Stopped:
        message = f"stopped and saved after {trainer.iter + 1} steps; the same command goes on from there"
        raise Stopped(message, trainer.stop_signal) from None

    role, detector = trainer.delivered()
    seconds = from_first_rank(partial(seconds_per_image, trainer.cfg, detector, domains.target[0]))
    if comm.is_main_process():
        print_outcome(trainer, Path(output), seconds)
    folder = Path(cfg.OUTPUT_DIR)
    report = folder / "report.html" if cfg.TEST.REPORT else None
    return RunResult(folder / FINAL_MODEL, report, trainer.scores.get(role, {}), seconds)
