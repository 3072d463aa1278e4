"""`daod suggest`."""

import sys
from argparse import Namespace

from ..inference.suggest import suggest


def run(options: Namespace) -> None:
    result = suggest(**vars(options))
    for note in result.notes:
        print(f"daod: note: {note}", file=sys.stderr)
    print(f"Chose {len(result.files)} of {result.compared} images: {result.copies[0].parent}")
    print(f"{result.boxes} model-labelled boxes of {', '.join(result.classes)}: {result.predictions}")
    print("Correct them in CVAT or Label Studio, and give the export to `daod adapt --target-labels`")
