"""The `daod` command. It is outside the package, whose import takes seconds, to keep --help instant."""

import argparse
import gc
import importlib
import sys
from collections.abc import Sequence
from types import ModuleType

_COMMANDS = {
    "adapt": "train a detector for a new domain, with no config",
    "check": "describe a dataset and list its problems",
    "train": "train or evaluate from a config file",
    "predict": "detect objects in images, folders and videos",
    "export": "write a model as ONNX",
    "report": "write an HTML report on one or more runs",
    "import-mrt": "convert a checkpoint of MRT's authors",
    "info": "show the versions, the device and the kernels in use",
}


def _import_quickly(name: str) -> ModuleType:
    """Collecting garbage among PyTorch's new objects, now and at exit, would take a second."""
    if "torch" in sys.modules:
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(prog="daod", description="Domain-adaptive object detection.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1]).command
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        module = _import_quickly(f"daod.cli.{command.replace('-', '_')}")
    except ModuleNotFoundError as error:
        sys.exit(f"daod: error: {error.name} is not installed; see the README")
    except KeyboardInterrupt:
        sys.exit(130)
    with importlib.import_module("daod.errors").reported():
        module.main(arguments[1:])
