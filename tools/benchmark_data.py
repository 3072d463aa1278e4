#!/usr/bin/env python
"""Time the dataset readers on generated data of real size. It needs 4 GB in the temporary folder."""

import argparse
import json
import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

from daod.data import open_dataset
from daod.data.checks import fully_checked, with_image_sizes

BOXES = [(10 + 50 * n, 20.5 + n, 50.25 + 50 * n, 90 + n) for n in range(10)]  # in each 640×360 image


def link_images(pixels: np.ndarray, paths: list[Path]) -> None:
    """Hard links save disk. File systems limit their number, so every 10,000th image is a new file."""
    paths[0].parent.mkdir(parents=True)
    for number, path in enumerate(paths):
        if number % 10_000:
            path.hardlink_to(paths[number - number % 10_000])
        else:
            Image.fromarray(pixels).save(path)


def write_exports(root: Path, count: int, photo: np.ndarray) -> dict[str, str]:
    link_images(photo, [root / f"images/{n}.jpg" for n in range(count)])
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 360, "width": 640} for n in range(count)]
    sized = [[x0, y0, x1 - x0, y1 - y0] for x0, y0, x1, y1 in BOXES]
    pairs = enumerate((n, box) for n in range(count) for box in sized)
    boxes = [{"id": number, "image_id": n, "category_id": 1, "bbox": box} for number, (n, box) in pairs]
    (root / "coco.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "car"}]})
    )
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    item = f"<object><name>car</name><bndbox>{corners}</bndbox></object>"
    voc = f"<annotation>{''.join(item.format(*box) for box in BOXES)}</annotation>"
    yolo = "".join(
        f"0 {(x + w / 2) / 640:f} {(y + h / 2) / 360:f} {w / 640:f} {h / 360:f}\n" for x, y, w, h in sized
    )
    for folder, suffix, text in (("annotations", "xml", voc), ("labels", "txt", yolo)):
        (root / folder).mkdir()
        for n in range(count):
            (root / folder / f"{n}.{suffix}").write_text(text)
    (root / "classes.txt").write_text("car")
    names = {"bare folder": "bare", "COCO": "coco.json", "Pascal VOC": "annotations", "YOLO": "labels"}
    (root / "bare").mkdir()
    (root / "bare/pictures").symlink_to(root / "images")
    return {name: str(root / entry) for name, entry in names.items()}


def write_bdd100k(root: Path, photo: np.ndarray) -> None:
    """Like the 2018 list: 69,863 frames, half of them by day, with 20 boxes and lane markings each."""
    link_images(photo, [root / f"images/100k/train/{n}.jpg" for n in range(70_000)])
    flags = {"occluded": False, "truncated": False, "trafficLightColor": "none"}
    corners = [dict(zip(("x1", "y1", "x2", "y2"), box, strict=True)) for box in BOXES]
    labels = [
        {"category": name, "attributes": flags, "box2d": box}
        for name in ("car", "traffic sign")
        for box in corners
    ]
    lanes = [{"category": "lane", "poly2d": [{"vertices": [[503.674413, 373.137193]] * 8}]}] * 9
    text = json.dumps(labels + lanes, indent=4).replace("\n", "\n" + " " * 8)
    (root / "labels").mkdir()
    with (root / "labels/bdd100k_labels_images_train.json").open("w") as stream:
        for n in range(69_863):
            attributes = json.dumps({"timeofday": "daytime" if n < 36_728 else "night"})
            stream.write(
                f'{"," if n else "["}{{"name": "{n}.jpg", "attributes": {attributes}, "labels": {text}}}\n'
            )
        stream.write("]")


def write_cityscapes(root: Path) -> None:
    ids = np.zeros((1024, 2048), np.uint16)
    for number in range(18):
        ids[400 : 420 + 20 * number, 100 * number : 100 * number + 90] = 26000 + number
    for folder, ending, pixels in (
        ("gtFine", "gtFine_instanceIds", ids),
        ("leftImg8bit", "leftImg8bit", ids > 0),
    ):
        link_images(pixels, [root / f"{folder}/train/ulm/ulm_0_{n}_{ending}.png" for n in range(2975)])


def measure(entry: str, decode: bool) -> list[float]:
    """Images, boxes, seconds to read the labels, seconds to check the images, and the peak in MB."""
    started = time.perf_counter()
    dataset = open_dataset(entry)
    read = time.perf_counter()
    problems = (fully_checked if decode else with_image_sizes)(dataset).problems
    assert not problems, problems[0]
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000
    return [len(dataset), len(dataset.boxes), read - started, time.perf_counter() - read, round(peak)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000, help="in each of the users' formats")
    count = parser.parse_args().images
    photo = np.random.default_rng(0).integers(256, size=(45, 80, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        os.environ |= {"DETECTRON2_DATASETS": folder, "XDG_CACHE_HOME": str(root / "cache")}
        cases = write_exports(root / "export", count, photo)
        write_bdd100k(root / "bdd100k", photo)
        write_cityscapes(root / "cityscapes")
        size = next(root.glob("bdd100k/labels/*")).stat().st_size / 1e9
        cases["COCO, decoding as daod check does"] = cases["COCO"]
        for name, entry in (
            ("Cityscapes", "daod_cityscapes_train"),
            (f"BDD100K ({size:.1f} GB)", "daod_bdd100k_daytime_train"),
        ):
            cases |= {f"{name}, first read": entry, f"{name}, cached": entry}
        rows = []
        for name, entry in cases.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                rows.append([name, *fresh.submit(measure, entry, "decoding" in name).result()])
    print(
        tabulate(
            rows, ["dataset", "images", "boxes", "labels, s", "image checks, s", "peak, MB"], "pipe", ".1f"
        )
    )


if __name__ == "__main__":
    main()
