"""The command line. `arguments` parses it, and each command's module passes it to the Python API."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from ..errors import DaodError, reported
from .arguments import parse

__all__ = ["main", "run"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Do what `daod` does with these arguments, by default those of the process."""
    run(*parse(sys.argv[1:] if arguments is None else arguments))


def run(command: str, options: argparse.Namespace) -> None:
    """Run a parsed command. An error that the user can fix ends the process with one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a notebook's is not
        sys.stdout.reconfigure(errors="backslashreplace")
    with reported():
        try:
            module = importlib.import_module(f".{command.replace('-', '_')}", __name__)
        except ModuleNotFoundError as error:
            raise DaodError(f"{error.name} is not installed; see the README") from error
        module.run(options)
