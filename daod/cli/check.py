"""`daod check`."""

import json
import sys
from argparse import Namespace

from ..errors import DaodError
from ..evaluation import save_picture
from ..evaluation.dataset_report import DatasetCheck


def run(options: Namespace) -> None:
    sheet = options.sheet
    if sheet and (sheet.suffix.lower() not in (".jpg", ".jpeg", ".png") or sheet.exists()):
        raise DaodError(f"--sheet needs a .jpg or .png file that does not exist yet, not {sheet}")

    entry = f"{options.path}::{options.images}" if options.images else options.path
    check = DatasetCheck(entry, options.classes, options.rename)
    print(json.dumps(check.summary(), indent=2) if options.json else check.describe())
    if sheet:
        save_picture(check.contact_sheet(), sheet)
    if check.failed:
        sys.exit(1)
