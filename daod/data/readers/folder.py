"""The pictures in a folder, and datasets of images without labels."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ...errors import some_of
from ..dataset import Dataset, DatasetBuilder, Problem
from .files import PICTURE_SUFFIXES, UNREADABLE_SUFFIXES, list_files, suffix
from .own_files import without_own_files

UNLABELLED = "images"  # as a dataset's format


def list_pictures(folder: Path, other_suffixes: Collection[str] = (), recursive: bool = True) -> list[str]:
    """The user's pictures, readable or not, and their files with `other_suffixes`."""
    return without_own_files(folder, list_files(folder, {*PICTURE_SUFFIXES, *other_suffixes}, recursive))


def readable(pictures: Iterable[str]) -> list[str]:
    return [file for file in pictures if suffix(file) not in UNREADABLE_SUFFIXES]


def unreadable_problems(name: str | Path, pictures: Sequence[str]) -> list[Problem]:
    """A note on the pictures that must be converted, or an error if there are no others."""
    files = [file for file in pictures if suffix(file) in UNREADABLE_SUFFIXES]
    if not files:
        return []
    message = (
        f"left out {len(files)} picture(s) in a format that cannot be read; "
        f"convert them to JPEG or PNG: {some_of(files, 10)}"
    )
    return [Problem(str(name), message, fatal=len(files) == len(pictures))]


def unlabelled(name: str, pictures: Sequence[str]) -> Dataset:
    builder = DatasetBuilder(name, UNLABELLED)
    for file in readable(pictures):
        builder.add_image(file)
    builder.problems += unreadable_problems(name, pictures)
    return builder.build()


def with_frames(images: Dataset, videos: Sequence[str]) -> Dataset:
    """Unlabelled images and a sample of the videos' frames. A flaw is an error only if nothing is left."""
    from ..frames import sampled_frames  # only videos need PyAV

    frames, flaws = sampled_frames(videos)
    dataset = unlabelled(images.name, [*images.files, *frames])
    return dataset.with_problems(
        problem._replace(fatal=(problem.fatal and bool(images.files)) or not len(dataset))
        for problem in (*images.problems, *flaws)
    )
