"""KEY VALUE pairs on the command line."""

import re
import sys
from argparse import ArgumentParser
from pathlib import Path


def add_overrides(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY VALUE", help=help)


def split_at_first_key(words: list[str]) -> tuple[list[str], list[str]]:
    """Paths, of which there is at least one, and the KEY VALUE pairs after them."""
    for position, word in enumerate(words[1:], 1):
        if re.fullmatch(r"[A-Z_]+(\.[A-Z0-9_]+)*", word) and not Path(word).exists():
            return words[:position], words[position:]
    return words, []


def check_overrides(parser: ArgumentParser, overrides: list[str]) -> None:
    if len(overrides) % 2:
        parser.error(f"expected KEY VALUE pairs, but got: {' '.join(overrides)}")
    values: dict[str, str] = {}
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        earlier = values.get(key, value)
        values[key] = value
        if earlier == value:
            continue
        # Detectron2's users append a key to replace a script's value, but may well mean to add a dataset.
        if key.startswith("DATASETS."):
            parser.error(f"{key} is given twice; give it once, with a list such as \"('a', 'b')\"")
        print(f"daod: {key} is given twice: {value} replaces {earlier}", file=sys.stderr)
