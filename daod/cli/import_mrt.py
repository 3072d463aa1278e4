"""`daod import-mrt`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..checkpoint.import_mrt import import_mrt


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("daod import-mrt", description="Convert a checkpoint of MRT's authors.")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--output", type=Path, required=True, metavar="MODEL")
    parser.add_argument(
        "--classes",
        nargs="+",
        metavar="NAME",
        help="the class of each output row, or - to drop it (default: the released benchmarks' classes)",
    )
    args = parser.parse_args(arguments)
    classes = import_mrt(args.checkpoint, args.output, args.classes)
    print(f"Wrote {args.output} and {args.output.with_suffix('.yaml')}. Classes: {', '.join(classes)}")
