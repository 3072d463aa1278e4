"""The `daod` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from ..errors import reported

_COMMANDS = {
    "adapt": "train a detector for a new domain, with no config",
    "train": "train or evaluate from a config file",
    "check": "describe a dataset and list its problems",
    "import-mrt": "convert a checkpoint of MRT's authors",
}


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(prog="daod", description="Domain-adaptive object detection.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1]).command
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with reported():
        importlib.import_module(f"{__name__}.{command.replace('-', '_')}").main(arguments[1:])
