"""`daod check`."""

import json
import sys
from argparse import Namespace

from ..data import open_dataset
from ..data.checks import fully_checked
from ..errors import DaodError
from ..evaluation import save_picture
from ..evaluation.dataset_report import contact_sheet, describe, summarise


def run(options: Namespace) -> None:
    if options.sheet and (
        options.sheet.suffix.lower() not in (".jpg", ".jpeg", ".png") or options.sheet.exists()
    ):
        raise DaodError(f"--sheet needs a .jpg or .png file that does not exist yet, not {options.sheet}")

    dataset = fully_checked(
        open_dataset(f"{options.path}::{options.images}" if options.images else options.path)
    )
    if not len(dataset) and not dataset.problems:
        raise DaodError(f"{options.path}: no images found")
    summary = summarise(dataset)
    print(json.dumps(summary, indent=2) if options.json else describe(summary))
    if options.sheet:
        save_picture(contact_sheet(dataset), options.sheet)
    if any(problem.fatal for problem in dataset.problems):
        sys.exit(1)
