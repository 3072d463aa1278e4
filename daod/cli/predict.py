"""`daod predict`."""

from argparse import Namespace
from pathlib import Path

from ..errors import DaodError, some_of
from ..inference.predict import predict_files
from ..inference.predictor import Predictor


def run(options: Namespace) -> None:
    predictor = Predictor(options.model, options.threshold, options.overrides)
    inputs = [Path(entry) for entry in options.inputs]
    summary = predict_files(predictor, inputs, options.output, draw=not options.json_only)
    print(f"{summary.boxes} boxes in {summary.images} images: {options.output / 'predictions.json'}")
    if summary.problems:
        raise DaodError(f"{len(summary.problems)} file(s) could not be read: {some_of(summary.problems)}")
