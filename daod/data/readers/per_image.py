"""What the formats with one label file per image share."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ...errors import DaodError, some_of
from ..dataset import DatasetBuilder, Problem
from .locate import ImageFolder
from .parallel import parse_all

Labels = TypeVar("Labels")


def paired(
    builder: DatasetBuilder,
    files: Sequence[str],
    images: ImageFolder,
    parse: Callable[[str], Labels],
    named_image: Callable[[Labels], str] = lambda labels: "",
) -> Iterator[tuple[str, str, Labels]]:
    """Each readable label file with its image and its content. The others are reported."""
    owners: dict[str, str] = {}
    for file, labels in parse_all(parse, files):
        if isinstance(labels, DaodError):
            builder.problems.append(Problem.from_error(file, labels))
            continue
        partners = images.partners(file)
        # The name inside the file is a fallback: it goes stale when files are renamed.
        if len(partners) != 1 and (name := named_image(labels)):
            found = images.find(name)
            partners = [found] if found and (found in partners or not partners) else partners
        if not partners:
            builder.report(file, f"its image is missing from {images.root}")
        elif len(partners) > 1:
            builder.report(file, f"several images fit its name: {some_of(partners)}")
        elif owners.setdefault(partners[0], file) != file:
            builder.report(file, f"{owners[partners[0]]} labels the same image")
        else:
            yield file, partners[0], labels
