#!/usr/bin/env python
"""Train each method from day to night and from day to fog on bdd-mini, and print AP50 as a table.

It also compares the label-free score with the true AP50 at each checkpoint. Finished runs are not repeated.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scipy.stats import spearmanr
from tabulate import tabulate

from daod import load_config
from daod.config import as_overrides
from daod.engine import train
from daod.errors import reported

RUNS = ["rcnn_source_only", "soccer", "soccer_no_inter", "aldi", "rcnn", "detr_source_only", "mrt"]
TARGETS = ["night", "fog"]


def trained(args: argparse.Namespace, run: str, seed: int, targets: list[str]) -> Path:
    """The output folder of a finished run that is tested on `targets`."""
    folder = args.output / f"{run}_{'_'.join(targets)}_seed{seed}"
    train_sets = {"night": args.data / "night_train", "fog": args.fog / "fog_train"}
    test_sets = {
        "night": args.data / "night_val.json",
        "fog": f"{args.data}/day_val.json::{args.fog}/fog_val",
    }
    settings = {
        "DATASETS.TRAIN": str(args.data / "day_train.json"),
        "DATASETS.TARGET": () if "source_only" in run else str(train_sets[targets[0]]),
        "DATASETS.TEST": tuple(str(test_sets[target]) for target in targets),
        "TEST.MODELS": "teacher",
        "OUTPUT_DIR": str(folder),
        "SEED": seed,
    }
    cfg = load_config(args.configs / f"{run}.yaml", as_overrides(settings) + args.opts)
    cfg.TEST.EVAL_PERIOD = 0 if "source_only" in run else cfg.SOLVER.CHECKPOINT_PERIOD
    if not (folder / "finished").exists():
        print(f"Training {folder}", flush=True)
        train(cfg, resume=True)
        (folder / "finished").touch()
    return folder


def final_ap50(folder: Path) -> list[float]:
    (scores,) = json.loads((folder / "inference/results.json").read_text()).values()
    return [score["metrics"]["AP50"] for score in scores.values()]


def selection_quality(folder: Path) -> list[float]:
    """The score's rank correlation with AP50, and what its choice and the last lose against the best."""
    lines = [json.loads(line) for line in (folder / "metrics.json").read_text().splitlines()]
    scores = {line["iteration"]: line["agreement"] for line in lines if "agreement" in line}
    truth = {
        line["iteration"]: value for line in lines for key, value in line.items() if key.endswith("/AP50")
    }
    truth[max(scores)] = final_ap50(folder)[0]
    score, ap50 = zip(*((scores[step], truth[step]) for step in sorted(scores) if step in truth), strict=True)
    chosen = score.index(max(score))
    return [spearmanr(score, ap50).statistic, max(ap50) - ap50[chosen], max(ap50) - ap50[-1]]


def rows(args: argparse.Namespace) -> Iterator[list[Any]]:
    for seed in args.seeds:
        for run in args.runs:
            if "source_only" in run:
                scores = final_ap50(trained(args, run, seed, args.targets))
                yield from (
                    [run, target, seed, score] for target, score in zip(args.targets, scores, strict=True)
                )
                continue
            for target in args.targets:
                folder = trained(args, run, seed, [target])
                yield [run, target, seed, *final_ap50(folder), *selection_quality(folder)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="bdd-mini")
    parser.add_argument("--fog", type=Path, required=True, help="the output of its make_fog.py")
    parser.add_argument("--output", type=Path, default=Path("output/bdd-mini"))
    parser.add_argument("--configs", type=Path, default=Path(__file__).parents[1] / "configs/bdd-mini")
    parser.add_argument("--runs", nargs="+", default=RUNS, help="names of configs")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("opts", nargs="*", help="KEY VALUE overrides for every run, after --")
    headers = [
        "run",
        "target",
        "seed",
        "AP50",
        "rank correlation",
        "lost by its choice",
        "lost by the last",
    ]
    print(tabulate([*rows(parser.parse_args())], headers, "pipe", floatfmt=".2f"))


if __name__ == "__main__":
    with reported():
        main()
