"""`daod predict`."""

import sys
from argparse import Namespace
from pathlib import Path

from ..errors import DaodError, some_of
from ..inference.predict import predict_files
from ..inference.predictor import Predictor

_PROBLEMS_IN_THE_ERROR = 3


def run(options: Namespace) -> None:
    predictor = Predictor(options.model, options.threshold, options.overrides)
    inputs = [Path(entry) for entry in options.inputs]
    summary = predict_files(predictor, inputs, options.output, draw=not options.json_only)
    for note in summary.notes:
        print(f"daod: note: {note}", file=sys.stderr)
    if summary.images:
        print(f"{summary.boxes} boxes in {summary.images} images: {options.output / 'predictions.json'}")
    if problems := summary.problems:
        if len(problems) > _PROBLEMS_IN_THE_ERROR:
            print(*problems, sep="\n", file=sys.stderr)
        raise DaodError(f"{len(problems)} file(s) failed: {some_of(problems, _PROBLEMS_IN_THE_ERROR)}")
