"""What the formats with one label file per image share."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from ...errors import DaodError, some_of
from ..dataset import DatasetBuilder, Problem
from .files import name_of
from .folder import list_pictures, unreadable_problems
from .locate import ImageFolder
from .named_images import loose_match_problems
from .parallel import parse_all
from .spelling import on_disk, swapped

_PROBES = 50  # label files tried on each candidate folder


def _usual_folders(labels: Path, own_pictures: list[str]) -> Iterator[ImageFolder]:
    if inner := on_disk(labels, "JPEGImages"):  # VOC's masks lie beside it
        yield ImageFolder(inner)
    yield ImageFolder(labels, own_pictures)
    above = labels.absolute().parent
    mirrors = [("labels", "images"), ("annotations", "images"), ("label", "image"), ("label_2", "image_2")]
    nearby = [swapped(labels, *names) for names in mirrors]
    nearby += [on_disk(above, name) for name in ("JPEGImages", "images")]
    yield from (ImageFolder(folder) for folder in nearby if folder)


def images_for(labels: Path, files: Sequence[str], own_pictures: list[str]) -> ImageFolder:
    """The first of the usual folders that has images for label `files`. `own_pictures` lie under `labels`."""
    probes = files[:: max(len(files) // _PROBES, 1)]
    fallback = None
    for folder in _usual_folders(labels, own_pictures):
        if any(map(folder.partners, probes)):
            return folder
        if folder.pictures and not fallback:  # a name inside the label files may still fit
            fallback = folder
    above = labels.absolute().parent
    beside = ImageFolder(above, list_pictures(above, recursive=False))
    if any(map(beside.partners, probes)):
        return beside
    return fallback or ImageFolder(labels, own_pictures)


def _has_name_of(label_file: str, image: str) -> bool:
    return name_of(label_file).rpartition(".")[0] in (name_of(image), name_of(image).rpartition(".")[0])


def paired[Labels](
    builder: DatasetBuilder,
    files: Sequence[str],
    images: ImageFolder,
    parse: Callable[[str], Labels],
    named_image: Callable[[Labels], str] = lambda labels: "",
) -> Iterator[tuple[str, str, Labels]]:
    """Each readable label file with its image and its content. The others are reported."""
    owners: dict[str, str] = {}
    loose = []
    strays: list[Problem] = []
    for file, labels in parse_all(parse, files):
        partners = images.partners(file)
        if isinstance(labels, DaodError):
            problems = builder.problems if partners else strays
            problems.append(Problem.from_error(file, labels))
            continue
        # The name inside the file is a fallback: it goes stale when files are renamed.
        if len(partners) != 1 and (name := named_image(labels)):
            found = images.named(name)
            if len(found) == 1 and (found[0] in partners or not partners):
                partners = found
        if not partners:
            builder.report(file, f"its image is missing from {images.root}")
        elif len(partners) > 1:
            builder.report(file, f"several images fit its name: {some_of(partners)}")
        elif owners.setdefault(partners[0], file) != file:
            builder.report(file, f"{owners[partners[0]]} labels the same image")
        else:
            if not _has_name_of(file, partners[0]):
                loose.append((f"the image of {file}", partners[0]))
            yield file, partners[0], labels
    if strays and owners:
        message = f"not read, being no labels of an image: {some_of([stray.file for stray in strays])}"
        builder.report(builder.name, message, fatal=False)
    else:
        builder.problems += strays
    builder.problems += loose_match_problems(builder.name, loose)
    builder.problems += unreadable_problems(builder.name, images.pictures)


def report_left_out(builder: DatasetBuilder, images: ImageFolder, used: Collection[str]) -> None:
    if unused := [file for file in images.files if file not in used]:
        message = f"left out {len(unused)} image(s) without a usable label file: {some_of(unused)}"
        builder.report(builder.name, message, fatal=False)
