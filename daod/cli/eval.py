"""`daod eval`."""

import contextlib
import json
import sys
from argparse import Namespace

from ..evaluation.pages.evaluation import page_path
from ..inference.scoring import evaluate


def run(options: Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # whatever an extension or a library prints is no result
        result = evaluate(
            options.files if len(options.files) > 1 else options.files[0],
            options.data,
            options.overrides,
            output=options.output,
            classes=options.classes,
            rename=options.rename,
            threshold=options.threshold,
        )
    print(json.dumps(result.summary(), indent=2) if options.json else result.table())
    if options.output:
        print(f"Wrote {page_path(options.output)}", file=sys.stderr)
