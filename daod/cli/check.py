"""`daod check`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from ..data import open_dataset
from ..data.checks import fully_checked
from ..errors import DaodError
from ..evaluation import save_picture
from ..evaluation.dataset_report import contact_sheet, describe, summarise


def main(arguments: Sequence[str]) -> None:
    description = "Describe a dataset and list its problems. The exit status is 1 if any would stop training."
    parser = argparse.ArgumentParser("daod check", description=description)
    parser.add_argument("path", help="a folder, a label file or a registered name")
    parser.add_argument("--images", metavar="DIR", help="the images' folder, if it is not found")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--sheet", type=Path, metavar="FILE", help="save a contact sheet as a new .jpg or .png"
    )
    args = parser.parse_args(arguments)
    if args.sheet and (args.sheet.suffix.lower() not in (".jpg", ".jpeg", ".png") or args.sheet.exists()):
        raise DaodError(f"--sheet needs a .jpg or .png file that does not exist yet, not {args.sheet}")

    dataset = fully_checked(open_dataset(f"{args.path}::{args.images}" if args.images else args.path))
    if not len(dataset) and not dataset.problems:
        raise DaodError(f"{args.path}: no images found")
    summary = summarise(dataset)
    print(json.dumps(summary, indent=2) if args.json else describe(summary))
    if args.sheet:
        save_picture(contact_sheet(dataset), args.sheet)
    if any(problem.fatal for problem in dataset.problems):
        sys.exit(1)
