"""Every command's arguments.

bin/daod loads this folder without the rest of daod, so it may import only the standard library.
"""

import argparse
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from . import assessment, deployment, training
from .overrides import check_overrides, split_at_first_key

_COMMANDS = training.COMMANDS | assessment.COMMANDS | deployment.COMMANDS


class _StoreOnce(argparse.Action):
    """Stores an argument's value as argparse does, but refuses to replace it by another."""

    given = False

    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: Any, flag: str | None = None
    ) -> None:
        earlier = getattr(options, self.dest, None)
        if flag and self.given and value != earlier:
            parser.error(f"{flag} takes one value, but is given twice: {earlier} and {value}")
        self.given = True
        setattr(options, self.dest, value)


def parse(arguments: Sequence[str]) -> tuple[str, Namespace]:
    """The command's name and its options. Exits after --help, and with status 2 after a mistake."""
    # Two parsers, because a subparser cannot take flags between its positional arguments.
    chooser = ArgumentParser("daod", description="Domain-adaptive object detection.")
    commands = chooser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, _) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = chooser.parse_args(arguments[:1]).command

    parser = ArgumentParser(f"daod {command}")
    parser.register("action", None, _StoreOnce)  # for arguments that name no action
    _, add_arguments = _COMMANDS[command]
    add_arguments(parser)
    options = parser.parse_intermixed_args(arguments[1:])
    if command == "predict":
        options.inputs, options.overrides = split_at_first_key(options.inputs)
    check_overrides(parser, getattr(options, "overrides", []))
    return command, options
