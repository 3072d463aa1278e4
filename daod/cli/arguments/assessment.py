"""The arguments of the commands that describe data, scores and runs."""

from argparse import ArgumentParser
from pathlib import Path

from .overrides import add_overrides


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
    add_overrides(parser, "such as INPUT.MIN_SIZE_TEST 600")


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
    "eval": ("score a model or its predictions on labelled images", _eval),
    "report": ("write an HTML report on one or more runs", _report),
}
