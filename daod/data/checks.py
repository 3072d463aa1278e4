"""Checks of a dataset against its image files."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..errors import DaodError
from .dataset import Dataset, Problem
from .images import image_note, image_size, read_image

Measure = Callable[[str, tuple[int, int]], tuple[int, ...]]
_IMAGES_PER_TASK = 256


def with_image_sizes(dataset: Dataset, measure: Measure = image_size) -> Dataset:
    """With each image's true size, and a problem for each image that `measure` refuses."""
    sizes = dataset.sizes.copy()

    def inspect(start: int) -> list[Problem]:
        problems = []
        for image, file in enumerate(dataset.files[start : start + _IMAGES_PER_TASK], start):
            try:
                sizes[image] = measure(file, tuple(sizes[image].tolist()))
                if note := image_note(file):
                    problems.append(Problem(file, note, fatal=False))
            except DaodError as error:
                problems.append(Problem.from_error(file, error))
        return problems

    starts = range(0, len(dataset), _IMAGES_PER_TASK)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        results = tqdm(
            pool.map(inspect, starts), "Checking images", len(starts), False, delay=2, disable=None
        )
        problems = [problem for result in results for problem in result]
    return replace(dataset, sizes=sizes).with_problems(problems).clipped()


def fully_checked(dataset: Dataset) -> Dataset:
    """Decodes every image; training reads only their headers beforehand."""
    return with_image_sizes(dataset, lambda file, size: read_image(file, size).shape[:2])


def spread_sample(dataset: Dataset, images: int) -> Dataset:
    """Evenly spaced images, without those that cannot be decoded: training skips them too."""
    count = min(images, len(dataset))
    sample = dataset.select_images({dataset.files[n * len(dataset) // count] for n in range(count)})
    broken = {problem.file for problem in fully_checked(sample).problems if problem.fatal}
    return sample.select_images(set(sample.files) - broken)


def shared_images(first: Sequence[str], second: Sequence[str]) -> list[str]:
    """The files of `first` whose content is also in `second`, under any name."""
    files = [*first, *second]
    in_first = np.arange(len(files)) < len(first)
    suspects = np.arange(len(files))
    fingerprints: tuple[Callable[[str], int], ...] = (os.path.getsize, _tail_hash, _full_hash)
    for fingerprint in fingerprints:  # each costs more than the last, and sees fewer files
        prints = np.array([fingerprint(files[index]) for index in suspects], dtype=np.int64)
        shared = np.intersect1d(prints[in_first[suspects]], prints[~in_first[suspects]])
        suspects = suspects[np.isin(prints, shared)]
    return [files[index] for index in suspects if in_first[index]]


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha1(content).digest()[:7], "big")


def _tail_hash(file: str) -> int:
    with Path(file).open("rb") as stream:
        stream.seek(max(stream.seek(0, os.SEEK_END) - 4096, 0))
        return _digest(stream.read())


def _full_hash(file: str) -> int:
    return _digest(Path(file).read_bytes())
