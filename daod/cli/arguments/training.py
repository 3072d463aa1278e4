"""The arguments of the commands that train."""

import argparse
from argparse import ArgumentParser
from pathlib import Path

from .classes import add_class_flags
from .overrides import add_overrides

METHODS = ("default", "rcnn", "aldi", "soccer", "mrt")
STUDENTS = ("dense", "rcnn")
_TRAIN_EXAMPLE = """example:
  daod train --config-file configs/quick/soccer.yaml OUTPUT_DIR output/night \\
      DATASETS.TRAIN day.json DATASETS.TARGET night/ DATASETS.TEST night_val.json
"""


def _add_run_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--source", action="append", default=[], help="labelled images")
    parser.add_argument("--target", action="append", required=True, help="images or videos, with no labels")
    parser.add_argument(
        "--val", action="append", default=[], help="labelled target images, only to report a score"
    )
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    add_class_flags(parser, "train")
    add_overrides(parser, "config keys to set yourself")


def _adapt(parser: ArgumentParser) -> None:
    parser.description = (
        "Train a detector for the target, with settings picked from the data and the device. "
        "Give a --source, a --model or both. The same command resumes a run that was stopped. "
        "Repeat --source, --target, --target-labels or --val for more sets."
    )
    _add_run_flags(parser)
    parser.add_argument(
        "--model", type=Path, help="a trained detector: daod's, or Detectron2's Faster R-CNN with its YAML"
    )
    parser.add_argument(
        "--target-labels", action="append", default=[], metavar="L", help="labelled target images to train on"
    )
    parser.add_argument("--method", type=str.lower, choices=METHODS, default="default")
    parser.add_argument("--minutes", type=float, metavar="N", help="fit the default recipe into this time")
    parser.add_argument("--num-gpus", type=int, default=1, metavar="N", help="train on this many GPUs")


def _distill(parser: ArgumentParser) -> None:
    parser.description = (
        "Train a small, fast detector on the labels that MODEL gives the target, and on the source if any. "
        "The same command resumes a run that was stopped. Repeat --source, --target or --val for more sets."
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help="a trained daod model: the teacher")
    _add_run_flags(parser)
    parser.add_argument(
        "--student",
        type=str.lower,
        choices=STUDENTS,
        default="dense",
        help="rcnn is a stock Detectron2 model",
    )


def _train(parser: ArgumentParser) -> None:
    parser.description = "Train or evaluate from a config file, with Detectron2's usual flags."
    parser.epilog = _TRAIN_EXAMPLE
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--config-file", required=True, metavar="FILE")
    parser.add_argument("--resume", action="store_true", help="go on from OUTPUT_DIR's last checkpoint")
    parser.add_argument("--eval-only", action="store_true", help="score MODEL.WEIGHTS on DATASETS.TEST")
    parser.add_argument("--num-gpus", type=int, default=1, metavar="N", help="ranks on each machine")
    parser.add_argument("--num-machines", type=int, default=1, metavar="N")
    parser.add_argument("--machine-rank", type=int, default=0, metavar="N", help="this machine's, from 0")
    parser.add_argument(
        "--dist-url", default="auto", metavar="URL", help="for several machines: tcp://FIRST_MACHINE:PORT"
    )
    add_overrides(parser, "config keys to change")


def _import_mrt(parser: ArgumentParser) -> None:
    parser.description = "Convert a checkpoint of MRT's authors."
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--output", type=Path, required=True, metavar="MODEL")
    parser.add_argument(
        "--classes",
        nargs="+",
        metavar="NAME",
        help="the class of each output row, or - to drop it (default: the released benchmarks' classes)",
    )


def _info(parser: ArgumentParser) -> None:
    parser.description = "Show what a run would use."


COMMANDS = {
    "adapt": ("train a detector for a new domain, with no config", _adapt),
    "distill": ("turn a slow model into a small, fast one", _distill),
    "train": ("train or evaluate from a config file", _train),
    "import-mrt": ("convert a checkpoint of MRT's authors", _import_mrt),
    "info": ("show the versions, the device and the kernels in use", _info),
}
