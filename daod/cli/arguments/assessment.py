"""The arguments of the commands that describe data, scores and runs."""

from argparse import Action, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from .classes import add_class_flags
from .overrides import split_at_first_key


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
    add_class_flags(parser, "describe")


class _FilesDataAndKeys(Action):
    """Splits the words into `files`, `data` and `overrides`."""

    def __call__(
        self, parser: ArgumentParser, options: Namespace, words: Any, flag: str | None = None
    ) -> None:
        if len(words) < 2:
            parser.error("give a model or its predictions, and then the data")
        paths, options.overrides = split_at_first_key(words[1:])
        *options.files, options.data = words[0], *paths


def _eval(parser: ArgumentParser) -> None:
    parser.usage = "daod eval MODEL_OR_PREDICTIONS [MODEL_OR_PREDICTIONS ...] DATA [options] [KEY VALUE ...]"
    parser.description = (
        "Score a model, or a file of predictions, on labelled images. Several are compared with the first."
    )
    parser.add_argument(
        "files",
        nargs="+",
        action=_FilesDataAndKeys,
        metavar="MODEL_OR_PREDICTIONS",
        help="a model_final.pth, a checkpoint, an exported .onnx file, a predictions.json or a COCO results "
        "list; then DATA, which is a folder, a label file or a registered name; then pairs such as "
        "INPUT.MIN_SIZE_TEST 600",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="write evaluation.html, with the confusion matrix and the worst images",
    )
    parser.add_argument(
        "--threshold", type=float, help="count the errors at this score; default: the one with the best F1"
    )
    add_class_flags(parser, "score")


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


COMMANDS = {
    "check": ("describe a dataset and list its problems", _check),
    "eval": ("score models or predictions on labelled images", _eval),
    "report": ("write an HTML report on one or more runs", _report),
}
