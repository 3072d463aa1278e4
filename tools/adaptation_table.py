#!/usr/bin/env python
"""Train each method and its source-only control on each shift, and print their AP50 as a table.

The same command goes on after a stop, and repeats no finished run.
"""

import argparse
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from tabulate import tabulate

from daod import load_config
from daod.checkpoint.saving import save_atomically
from daod.checkpoint.settings import detector_name
from daod.config import SHIPPED_CONFIGS, as_overrides
from daod.engine.output import locked
from daod.engine.run import build_trainer
from daod.errors import DaodError, reported
from daod.methods import build_method

RUNS = ["default", "soccer_dinov2", "mrt_dinov2", "aldi_dinov2"]
# The name of each detector's source-only config. Any other detector's control is its own first stage.
CONTROLS = {"PaddedRCNN": "rcnn_source_only", "DeformableDETR": "detr_source_only"}


@dataclass(frozen=True)
class Shift:
    """A labelled source, an unlabelled target and the target's test set, as dataset entries."""

    name: str
    source: str
    target: str
    test: str


def available_shifts(bdd: Path, fog: Path | None, carla: Path | None) -> list[Shift]:
    day = f"{bdd}/day_train.json"
    shifts = [Shift("night", day, f"{bdd}/night_train", f"{bdd}/night_val.json")]
    if fog:
        shifts.append(Shift("fog", day, f"{fog}/fog_train", f"{bdd}/day_val.json::{fog}/fog_val"))
    if carla:
        shifts.append(Shift("carla", f"{carla}/sim_train.json", f"{bdd}/day_train", f"{bdd}/day_val.json"))
    return shifts


def ablations(cfg: CfgNode) -> dict[str, dict[str, Any]]:
    """By name, the settings that switch each part for which the method's paper claims a gain."""
    if cfg.MODEL.META_ARCHITECTURE == "SOCCER":
        return {
            "no_inter": {"SOCCER.LOSS_WEIGHTS.INTER_CLS": 0, "SOCCER.LOSS_WEIGHTS.INTER_REG": 0},
            "independent_masks": {"SOCCER.MASK.MODE": "independent"},
        }
    if cfg.MODEL.META_ARCHITECTURE != "MRT":
        return {}
    no_mae = {"no_mae": {"MRT.MAE.WEIGHT": 0}}
    if cfg.MRT.RETRAIN.PERIOD:
        return no_mae | {"no_retraining": {"MRT.RETRAIN.PERIOD": 0}}
    return no_mae | {"retraining": {"MRT.RETRAIN.PERIOD": math.ceil(cfg.MRT.STAGES.EPOCHS[-1] / 2)}}


def burn_in_file(control: CfgNode, steps: int) -> Path:
    return Path(control.OUTPUT_DIR, f"burn_in_{steps}.pth")


class SaveBurnIn(HookBase):
    """Keeps a control's student at the end of its burn-in, for the methods to go on from."""

    def after_step(self) -> None:
        trainer = self.trainer
        steps = trainer.iter + 1
        if trainer.stage.burn_in and not trainer.stage_at(steps).burn_in:
            trainer.save_model(trainer.student.detector, "student", burn_in_file(trainer.cfg, steps))


def shared_steps(cfg: CfgNode, control: CfgNode) -> int:
    """How many first steps a run can take from its control. On whole images their burn-ins differ."""
    steps = cfg.SOLVER.MAX_ITER
    stages = build_method(cfg).plan(steps, round(cfg.TEACHER.BURN_IN * steps))
    start = next((stage.start for stage in stages if "target" in stage.streams), 0)
    return start if cfg.INPUT.VIEWS.ENABLED and burn_in_file(control, start).exists() else 0


def final_ap50(cfg: CfgNode, control: CfgNode | None = None) -> list[float]:
    """On each of the run's test sets. The run is first trained, unless it has finished."""
    folder = Path(cfg.OUTPUT_DIR)
    record = folder / "ap50.json"
    known = json.loads(record.read_text()) if record.exists() else {}
    if not set(cfg.DATASETS.TEST) <= set(known):
        print(f"Training {folder}", flush=True)
        shared = shared_steps(cfg, control) if control else 0
        if control and shared:
            cfg.MODEL.WEIGHTS = str(burn_in_file(control, shared))
        with locked(cfg.OUTPUT_DIR):
            trainer = build_trainer(cfg, resume=True)
            trainer.start_iter = max(trainer.start_iter, shared)
            if control is None:
                trainer.register_hooks([SaveBurnIn()])
            trainer.train()
        (scores,) = trainer.scores.values()
        known = {
            test: own.metrics["AP50"] for test, own in zip(cfg.DATASETS.TEST, scores.values(), strict=True)
        }
        save_atomically(json.dumps(known), record)
    return [known[test] for test in cfg.DATASETS.TEST]


@dataclass(frozen=True)
class Experiment:
    """The command's options, for one seed."""

    args: argparse.Namespace
    shifts: Sequence[Shift]
    seed: int

    def config(self, name: str, folder: str, shifts: Sequence[Shift], settings: dict[str, Any]) -> CfgNode:
        """It trains on the first of the `shifts`, and is tested on all of them."""
        common = {
            "DATASETS.TRAIN": shifts[0].source,
            "DATASETS.TARGET": shifts[0].target,
            "DATASETS.TEST": tuple(shift.test for shift in shifts),
            "TEST.MODELS": "teacher",
            "TEST.REPORT": False,
            "TEACHER.SCORE_IMAGES": 0,
            "OUTPUT_DIR": str(self.args.output / f"{folder}_seed{self.seed}"),
            "SEED": self.seed,
        }
        overrides = as_overrides(common) + self.args.opts + as_overrides(settings)
        return load_config(self.args.configs / f"{name}.yaml", overrides)

    def control(self, run: str, cfg: CfgNode, shift: Shift) -> CfgNode:
        """One control serves all methods with its detector, and all shifts with its source."""
        shifts = [other for other in self.shifts if other.source == shift.source]
        settings: dict[str, Any] = {"DATASETS.TARGET": ()}
        name = CONTROLS.get(detector_name(cfg))
        if name is None:
            settings["TEACHER.BURN_IN"] = 1
        elif cfg.MODEL.BACKBONE.NAME == "DINOv2":
            name += "_dinov2"
        folder = f"{name or f'{run}_source_only'}_{Path(shift.source).stem}"
        return self.config(name or run, folder, shifts, settings)

    def rows(self, run: str, ablation: str, settings: dict[str, Any]) -> Iterator[list[Any]]:
        """A row for each shift, and one of their means."""
        name = f"{run}_{ablation}" if ablation else run
        pairs = {}
        for shift in self.shifts:
            cfg = self.config(run, f"{name}_{shift.name}", [shift], settings)
            control = self.control(run, cfg, shift)
            before = final_ap50(control)[control.DATASETS.TEST.index(shift.test)]
            pairs[shift.name] = before, *final_ap50(cfg, control)
        if len(pairs) > 1:
            pairs["mean"] = tuple(map(mean, zip(*pairs.values(), strict=True)))
        for shift_name, (before, after) in pairs.items():
            yield [name, shift_name, self.seed, before, after, after - before]


def table(args: argparse.Namespace) -> str:
    shifts = {shift.name: shift for shift in available_shifts(args.data, args.fog, args.carla)}
    if missing := sorted(set(args.targets or ()) - set(shifts)):
        raise DaodError(f"--targets {missing[0]} needs --{missing[0]}")
    chosen = [shifts[name] for name in dict.fromkeys(args.targets or shifts)]
    rows: list[list[Any]] = []
    for seed in args.seeds:
        for run in args.runs:
            variants: dict[str, dict[str, Any]] = {"": {}}
            if args.ablations:
                variants |= ablations(load_config(args.configs / f"{run}.yaml", args.opts))
            for ablation, settings in variants.items():
                rows += Experiment(args, chosen, seed).rows(run, ablation, settings)
    return tabulate(rows, ["run", "target", "seed", "control", "adapted", "gain"], "pipe", floatfmt=".1f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="bdd-mini")
    parser.add_argument("--fog", type=Path, help="the output of its make_fog.py")
    parser.add_argument("--carla", type=Path, help="carla-mini")
    parser.add_argument("--output", type=Path, default=Path("output/bdd-mini"))
    parser.add_argument("--configs", type=Path, default=SHIPPED_CONFIGS / "quick", help="default: for a CPU")
    parser.add_argument("--runs", nargs="+", default=RUNS, help="names of configs in that folder")
    parser.add_argument("--ablations", action="store_true", help="also switch each part of a paper")
    parser.add_argument("--targets", nargs="+", choices=["night", "fog", "carla"], help="default: all given")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("opts", nargs="*", help="KEY VALUE overrides for every run, after --")
    print(table(parser.parse_args()))


if __name__ == "__main__":
    with reported():
        main()
