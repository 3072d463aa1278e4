"""`daod import-mrt`."""

from argparse import Namespace

from ..checkpoint.import_mrt import import_mrt


def run(options: Namespace) -> None:
    model = options.output
    classes = import_mrt(options.checkpoint, model, options.classes)
    print(f"Wrote {model} and {model.with_suffix('.yaml')}. Classes: {', '.join(classes)}")
