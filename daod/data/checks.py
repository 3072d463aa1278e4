"""Checks of a dataset against its image files."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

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


def evenly_spaced(dataset: Dataset, images: int) -> Dataset:
    count = min(images, len(dataset))
    return dataset.select_images({dataset.files[n * len(dataset) // count] for n in range(count)})


def spread_sample(dataset: Dataset, images: int) -> Dataset:
    """Evenly spaced images, without those that cannot be decoded: training skips them too."""
    sample = evenly_spaced(dataset, images)
    broken = {problem.file for problem in fully_checked(sample).problems if problem.fatal}
    return sample.select_images(set(sample.files) - broken)


def spread_samples(datasets: Sequence[Dataset], images: int) -> list[Dataset]:
    """About that many images in all, equally from each set."""
    return [spread_sample(dataset, math.ceil(images / len(datasets))) for dataset in datasets]
