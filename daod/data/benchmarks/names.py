"""The benchmarks' names. All start with daod_, so they clash with nobody's."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..dataset import Dataset
from ..readers.bdd100k import CLASSES as SEVEN_CLASSES
from ..readers.cityscapes import LABEL_IDS
from ..readers.registered import to_records
from . import layouts

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Benchmark:
    """A named set of one of the papers.

    Args:
        name: in Detectron2's catalog.
        read: gives the set, with or without labels.
        classes: those that are kept, in order.
        images: how many the official download has.
    """

    name: str
    read: Callable[[bool], Dataset]
    classes: Sequence[str]
    images: int | None = None

    def open(self, labels: bool = True) -> Dataset:
        dataset = self.read(labels)
        if self.images and len(dataset) != self.images:
            logger.warning(
                "%s has %d images; the official download has %d", self.name, len(dataset), self.images
            )
        return replace(dataset.with_classes(self.classes) if labels else dataset, name=self.name)


def _benchmarks() -> Iterator[Benchmark]:
    eight = list(LABEL_IDS.values())
    for split, scenes, daytime in (("train", 2975, 36728), ("val", 500, 5258)):
        for name, fog, classes in (
            ("cityscapes", None, eight),
            ("cityscapes_7class", None, SEVEN_CLASSES),
            ("cityscapes_car", None, ["car"]),
            ("foggy_cityscapes", "0.02", eight),
            ("foggy_cityscapes_all", "all", eight),
        ):
            images = scenes * (3 if fog == "all" else 1)
            yield Benchmark(f"daod_{name}_{split}", partial(layouts.cityscapes, split, fog), classes, images)
        for time in ("daytime", "night"):
            for name, release in (("bdd100k", None), ("bdd100k_2020", "2020")):
                read = partial(layouts.bdd100k, split, time, release)
                count = daytime if time == "daytime" and not release else None
                yield Benchmark(f"daod_{name}_{time}_{split}", read, SEVEN_CLASSES, count)
    yield Benchmark("daod_sim10k", layouts.sim10k, ["car"], 10_000)


BENCHMARKS = {benchmark.name: benchmark for benchmark in _benchmarks()}


def register_benchmarks() -> None:
    """Offer them to Detectron2's own tools too. No file is touched until one is asked for."""
    for name, benchmark in BENCHMARKS.items():
        DatasetCatalog.register(name, lambda benchmark=benchmark: to_records(benchmark.open()))
        MetadataCatalog.get(name).set(thing_classes=list(benchmark.classes), evaluator_type="coco")
