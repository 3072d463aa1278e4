"""Where each benchmark's files lie after unpacking."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ...errors import DaodError
from ..checks import with_image_sizes
from ..dataset import Dataset
from ..readers.bdd100k import read_bdd100k
from ..readers.cityscapes import LABEL_SUFFIX, read_cityscapes
from ..readers.files import IMAGE_SUFFIXES, list_files
from ..readers.folder import unlabelled
from ..readers.locate import ImageFolder
from ..readers.voc import read_voc
from .cache import cached


def _root() -> Path:
    return Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser().absolute()


def _missing(expected: str, download: str) -> DaodError:
    name = expected.partition("/")[0]
    # BDD100K's archives bring their top folder with them; the others don't.
    place = _root() if name == "bdd100k" else _root() / name
    advice = (
        f"Download {download} and unpack it in {place}, "
        f"or point DETECTRON2_DATASETS at the folder that holds {name}/"
    )
    if name == "bdd100k":
        advice += ". An archive whose top folder is 100k or labels goes inside bdd100k/"
    return DaodError(f"missing data: expected {_root()}/{expected}. {advice}")


def _files(
    folder: str, suffixes: Collection[str], pattern: str, download: str, ending: str = ""
) -> list[str]:
    if files := [file for file in list_files(_root() / folder, suffixes) if file.endswith(ending)]:
        return files
    raise _missing(f"{folder}/{pattern}", download)


def cityscapes(split: str, fog: str | None, labels: bool) -> Dataset:
    """`fog` is None for the clear images, a density such as "0.02", or "all"."""
    folder = "leftImg8bit_foggy" if fog else "leftImg8bit"
    archive = "trainvaltest_foggy" if fog else "trainvaltest"
    ending = {None: "_leftImg8bit.png", "all": ".png"}.get(fog, f"_foggy_beta_{fog}.png")
    site = " from cityscapes-dataset.com"
    images = _files(
        f"cityscapes/{folder}/{split}",
        {".png"},
        f"CITY/*{ending}",
        f"leftImg8bit_{archive}.zip{site}",
        ending,
    )
    if not labels:
        return unlabelled(folder, images)
    instances = _files(
        f"cityscapes/gtFine/{split}",
        {".png"},
        f"CITY/*{LABEL_SUFFIX}",
        f"gtFine_trainvaltest.zip{site}",
        LABEL_SUFFIX,
    )
    dataset = cached(
        f"{_root()} cityscapes {split} {fog}",
        instances,
        images,
        lambda: read_cityscapes(folder, images, instances),
    )
    level = {None: "none", "all": "all (0.005, 0.01, 0.02)"}.get(fog, str(fog))
    return replace(
        dataset, protocol={"fog level": level, "labels": "gtFine instances, visible pixels, no groups"}
    )


def bdd100k(split: str, time_of_day: str, release: str | None, labels: bool) -> Dataset:
    """Without a `release`, the first that is present: 2018, 2020, then per-image files."""
    root = _root() / "bdd100k"
    folders = [root / "images/100k" / split, root / "100k" / split]
    images = next((folder for folder in folders if folder.is_dir() and any(folder.rglob("*.jpg"))), None)
    if images is None:
        raise _missing(
            f"bdd100k/images/100k/{split}/*.jpg", "BDD100K's 100K images (bdd100k_images_100k.zip)"
        )
    lists = {"2018": f"labels/bdd100k_labels_images_{split}.json", "2020": f"labels/det_20/det_{split}.json"}
    found = next((year for year in ([release] if release else lists) if (root / lists[year]).is_file()), None)
    files = [str(root / lists[found])] if found else []
    if not found and not release:
        files = list_files(root / "labels/100k" / split, {".json"}) or list_files(folders[1], {".json"})
    if not files:
        archive = "bdd100k_det_20_labels_trainval.zip" if release == "2020" else "bdd100k_labels_release.zip"
        raise _missing(f"bdd100k/{lists[release or '2018']}", f"BDD100K's labels ({archive})")
    dataset = cached(
        f"{files[0]} {time_of_day} {labels}",
        files,
        list_files(images, IMAGE_SUFFIXES),
        lambda: with_image_sizes(read_bdd100k(files, not found, images, labels, time_of_day)),
    )
    return replace(
        dataset, protocol={"time of day": time_of_day, "label release": found or "per-image files"}
    )


def sim10k(labels: bool) -> Dataset:
    site = " from fcav.engin.umich.edu/projects/driving-in-the-matrix"
    images = _files("sim10k/VOC2012/JPEGImages", IMAGE_SUFFIXES, "*.jpg", f"repro_10k_images.tgz{site}")
    if not labels:
        return unlabelled("sim10k", images)
    files = _files("sim10k/VOC2012/Annotations", {".xml"}, "*.xml", f"repro_10k_annotations.tgz{site}")
    folder = ImageFolder(_root() / "sim10k/VOC2012/JPEGImages", images)
    return cached(
        f"{_root()} sim10k", files, images, lambda: read_voc("sim10k", files, folder, first_pixel=1)
    )
