"""`daod predict`."""

import sys
from argparse import Namespace

from ..errors import DaodError
from ..inference.predict import PROBLEMS_IN_THE_ERROR, predict


def run(options: Namespace) -> None:
    summary = predict(**vars(options))
    for note in summary.notes:
        print(f"daod: note: {note}", file=sys.stderr)
    print(f"{summary.boxes} boxes in {summary.images} images: {options.output / 'predictions.json'}")
    if len(summary.problems) > PROBLEMS_IN_THE_ERROR:
        print(*summary.problems, sep="\n", file=sys.stderr)
    if summary.problems:
        raise DaodError(summary.failure())
