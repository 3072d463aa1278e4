"""`daod eval`."""

import contextlib
import json
import sys
from argparse import Namespace

from ..inference.scoring import evaluate


def run(options: Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # whatever an extension or a library prints is no result
        score = evaluate(options.model_or_predictions, options.data, options.overrides)
    print(json.dumps(score.summary(), indent=2) if options.json else score.table())
