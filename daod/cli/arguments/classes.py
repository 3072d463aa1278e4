"""The flags that choose and rename classes. `daod.config.class_names` turns them into config keys."""

import csv
from argparse import ArgumentParser, ArgumentTypeError


def _names(text: str) -> list[str]:
    """A row of CSV, so that a name with a comma can be quoted."""
    names = [name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]
    if not any(names):
        raise ArgumentTypeError("expected class names, such as car,person")
    return [name for name in names if name]


def _renaming(text: str) -> tuple[str, str]:
    names = [name.strip() for name in text.split("=")]
    if len(names) != 2 or not all(names):
        raise ArgumentTypeError(f"expected one OLD=NEW, not {text!r}; repeat the flag for each class")
    return names[0], names[1]


def add_class_flags(parser: ArgumentParser, verb: str) -> None:
    """Add `classes`, a list of names, and `rename`, a list of (old, new). `verb` is such as "train"."""
    parser.add_argument(
        "--classes",
        type=_names,
        action="extend",
        default=[],
        metavar="A,B",
        help=f"{verb} only these classes, by their new names",
    )
    parser.add_argument(
        "--rename",
        type=_renaming,
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="rename a class of the labels; repeat it for more. Classes with one name merge",
    )
