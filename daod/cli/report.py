"""`daod report`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..errors import DaodError
from ..report.page import write_report


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "daod report", description="Write one HTML page that needs no other file."
    )
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="output folders; several are compared"
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE.html",
        help="default: RUN/report.html, or comparison.html in the first",
    )
    args = parser.parse_intermixed_args(arguments)
    output = args.output or args.runs[0] / ("comparison.html" if args.runs[1:] else "report.html")
    if output.suffix not in (".html", ".htm"):
        raise DaodError(f"--output must end in .html, not {output}")
    write_report(args.runs, output)
    print(f"Wrote {output}")
