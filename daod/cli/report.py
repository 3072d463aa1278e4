"""`daod report`."""

from argparse import Namespace

from ..report.page import write_report


def run(options: Namespace) -> None:
    print(f"Wrote {write_report(options.runs, options.output)}")
