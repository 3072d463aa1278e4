"""`daod adapt`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..recipes.adapt import adapt
from ..recipes.planning import RECIPES


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "daod adapt",
        description="Train a detector for the target, with settings picked from the data and the device. "
        "The same command resumes a run that was stopped.",
    )
    parser.add_argument("--source", required=True, help="labelled images: COCO, Pascal VOC or YOLO")
    parser.add_argument("--target", required=True, help="images that need no labels")
    parser.add_argument("--val", help="labelled target images, only to report a score")
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    parser.add_argument("--method", type=str.lower, choices=RECIPES, default="default")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="config keys to set yourself")
    adapt(**vars(parser.parse_intermixed_args(arguments)))
