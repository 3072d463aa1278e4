"""Every command's arguments.

bin/daod runs this file without the package, so it may import only the standard library.
"""

import argparse
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

METHODS = ("default", "rcnn", "aldi", "soccer", "mrt")
_MODEL_HELP = "a model_final.pth or a checkpoint"
_THRESHOLD_HELP = "the least score; default: the model's own"
_TRAIN_EXAMPLE = """example:
  daod train --config-file configs/quick/soccer.yaml OUTPUT_DIR output/night \\
      DATASETS.TRAIN day.json DATASETS.TARGET night/ DATASETS.TEST night_val.json
"""


class _StoreOnce(argparse.Action):
    """Stores an argument's value as argparse does, but refuses to replace it by another."""

    given = False

    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: Any, flag: str | None = None
    ) -> None:
        earlier = getattr(options, self.dest, None)
        if flag and self.given and value != earlier:
            parser.error(f"{flag} takes one value, but is given twice: {earlier} and {value}")
        self.given = True
        setattr(options, self.dest, value)


def _add_overrides(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY VALUE", help=help)


def _adapt(parser: ArgumentParser) -> None:
    parser.description = (
        "Train a detector for the target, with settings picked from the data and the device. "
        "The same command resumes a run that was stopped. Repeat --source, --target or --val for more sets."
    )
    parser.add_argument("--source", action="append", required=True, help="labelled images")
    parser.add_argument("--target", action="append", required=True, help="images that need no labels")
    parser.add_argument(
        "--val", action="append", default=[], help="labelled target images, only to report a score"
    )
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    parser.add_argument("--method", type=str.lower, choices=METHODS, default="default")
    parser.add_argument("--minutes", type=float, metavar="N", help="fit the default recipe into this time")
    _add_overrides(parser, "config keys to set yourself")


def _check(parser: ArgumentParser) -> None:
    parser.description = (
        "Describe a dataset and list its problems. The exit status is 1 if any would stop training."
    )
    parser.add_argument("path", help="a folder, a label file or a registered name")
    parser.add_argument("--images", metavar="DIR", help="the images' folder, if it is not found")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--sheet", type=Path, metavar="FILE", help="save a contact sheet as a new .jpg or .png"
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
    _add_overrides(parser, "config keys to change")


def _eval(parser: ArgumentParser) -> None:
    parser.description = "Score a model, or a file of predictions, on labelled images."
    parser.add_argument(
        "model_or_predictions",
        type=Path,
        metavar="MODEL_OR_PREDICTIONS",
        help="a model_final.pth, a checkpoint, a predictions.json or a COCO results list",
    )
    parser.add_argument("data", metavar="DATA", help="a folder, a label file or a registered name")
    parser.add_argument("--json", action="store_true", help="print JSON")
    _add_overrides(parser, "such as INPUT.MIN_SIZE_TEST 600")


def _predict(parser: ArgumentParser) -> None:
    parser.description = (
        "Write DIR/predictions.json, a COCO file, and pictures and videos with the boxes drawn."
    )
    parser.add_argument("model", type=Path, help=_MODEL_HELP)
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="images, folders and videos; then KEY VALUE pairs"
    )
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    parser.add_argument("--threshold", type=float, help=_THRESHOLD_HELP)
    parser.add_argument("--json-only", action="store_true", help="write no pictures, videos or frames")


def _export(parser: ArgumentParser) -> None:
    parser.description = "Write ONNX that maps an RGB image of any size to boxes, scores and classes."
    parser.add_argument("model", type=Path, help=_MODEL_HELP)
    parser.add_argument("--output", required=True, type=Path, metavar="FILE.onnx")
    parser.add_argument("--threshold", type=float, help=_THRESHOLD_HELP)
    _add_overrides(parser, "such as INPUT.MIN_SIZE_TEST 600")


def _report(parser: ArgumentParser) -> None:
    parser.description = "Write one HTML page that needs no other file."
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="output folders; several are compared"
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE.html",
        help="default: RUN/report.html, or comparison.html in the first",
    )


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


_COMMANDS = {
    "adapt": ("train a detector for a new domain, with no config", _adapt),
    "check": ("describe a dataset and list its problems", _check),
    "train": ("train or evaluate from a config file", _train),
    "eval": ("score a model or its predictions on labelled images", _eval),
    "predict": ("detect objects in images, folders and videos", _predict),
    "export": ("write a model as ONNX", _export),
    "report": ("write an HTML report on one or more runs", _report),
    "import-mrt": ("convert a checkpoint of MRT's authors", _import_mrt),
    "info": ("show the versions, the device and the kernels in use", _info),
}


def _split_at_first_key(words: list[str]) -> tuple[list[str], list[str]]:
    """Paths, of which there is at least one, and the KEY VALUE pairs after them."""
    for position, word in enumerate(words[1:], 1):
        if re.fullmatch(r"[A-Z_]+(\.[A-Z0-9_]+)+", word) and not Path(word).exists():
            return words[:position], words[position:]
    return words, []


def _check_overrides(parser: ArgumentParser, overrides: list[str]) -> None:
    if len(overrides) % 2:
        parser.error(f"expected KEY VALUE pairs, but got: {' '.join(overrides)}")
    values: dict[str, str] = {}
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        earlier = values.get(key, value)
        values[key] = value
        if earlier == value:
            continue
        # Detectron2's users append a key to replace a script's value, but may well mean to add a dataset.
        if key.startswith("DATASETS."):
            parser.error(f"{key} is given twice; give it once, with a list such as \"('a', 'b')\"")
        print(f"daod: {key} is given twice: {value} replaces {earlier}", file=sys.stderr)


def parse(arguments: Sequence[str]) -> tuple[str, Namespace]:
    """The command's name and its options. Exits after --help, and with status 2 after a mistake."""
    # Two parsers, because a subparser cannot take flags between its positional arguments.
    chooser = ArgumentParser("daod", description="Domain-adaptive object detection.")
    commands = chooser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, _) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = chooser.parse_args(arguments[:1]).command

    parser = ArgumentParser(f"daod {command}")
    parser.register("action", None, _StoreOnce)  # for arguments that name no action
    _, add_arguments = _COMMANDS[command]
    add_arguments(parser)
    options = parser.parse_intermixed_args(arguments[1:])
    if command == "predict":
        options.inputs, options.overrides = _split_at_first_key(options.inputs)
    _check_overrides(parser, getattr(options, "overrides", []))
    return command, options
