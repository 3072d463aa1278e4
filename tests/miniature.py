"""The three benchmarks in their official layouts, with two or three tiny images per split."""

import json

import numpy as np
from PIL import Image

BDD_2018 = ["person", "rider", "car", "truck", "bus", "motor", "bike", "train", "traffic sign"]
BDD_2020 = ["pedestrian", "rider", "car", "truck", "bus", "motorcycle", "bicycle", "train", "trailer"]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content) if isinstance(content, str) else Image.fromarray(content).save(path)


def photo(rng):
    return rng.integers(256, size=(48, 96, 3), dtype=np.uint8)


def write_cityscapes(root, rng):
    ids = np.full((48, 96), 7, np.uint16)
    for number, label in enumerate([24, 25, 26, 27, 28, 31, 32, 33, 29]):  # the last is a caravan
        ids[10:30, 10 * number : 10 * number + 8] = label * 1000 + number
    ids[35, 22] = 26002  # a second piece of the car
    ids[40:, :20] = 26  # a group of cars
    for split in ("train", "val"):
        for frame, instances in enumerate([ids, np.full_like(ids, 7)]):
            scene = f"{split}/ulm/ulm_000001_00000{frame}"
            save(root / f"gtFine/{scene}_gtFine_instanceIds.png", instances)
            save(root / f"gtFine/{scene}_gtFine_color.png", photo(rng))
            save(root / f"leftImg8bit/{scene}_leftImg8bit.png", photo(rng))
            for beta in ("0.005", "0.01", "0.02"):
                save(root / f"leftImg8bit_foggy/{scene}_leftImg8bit_foggy_beta_{beta}.png", photo(rng))


def write_bdd100k(root, rng, release="2018"):
    objects = [
        {
            "category": name,
            "attributes": {},
            "box2d": {"x1": 10.0 * n, "y1": 5.5, "x2": 10.0 * n + 8, "y2": 30},
        }
        for n, name in enumerate(BDD_2020 if release == "2020" else BDD_2018)
    ] + [{"category": "lane", "poly2d": []}]
    frames = [
        {"name": "a.jpg", "attributes": {"timeofday": "daytime"}, "labels": objects},
        {"name": "b.jpg", "attributes": {"timeofday": "daytime"}},
        {"name": "c.jpg", "attributes": {"timeofday": "daytime"}, "labels": None},
        {"name": "d.jpg", "attributes": {"timeofday": "night"}, "labels": objects[:1]},
        {"name": "e.jpg", "attributes": {"timeofday": "dawn/dusk"}, "labels": objects},
    ]
    for split in ("train", "val"):
        for name in "abcdef":  # the last has no frame
            save(root / f"images/100k/{split}/{name}.jpg", photo(rng))
        if release == "2018":
            save(root / f"labels/bdd100k_labels_images_{split}.json", json.dumps(frames, indent=4))
        elif release == "2020":
            save(root / f"labels/det_20/det_{split}.json", json.dumps(frames))
        else:
            for frame in frames:
                name, boxes = frame["name"][0], [{"objects": frame.get("labels") or []}]
                entry = {"name": name, "frames": boxes, "attributes": frame["attributes"]}
                save(root / f"labels/100k/{split}/{name}.json", json.dumps(entry))


def write_sim10k(root, rng):
    box = "<bndbox><xmin>1</xmin><ymin>11</ymin><xmax>40</xmax><ymax>49</ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{box}</object>" for name in ("motorbike", "car"))
    for number in (3384645, 3384646):
        save(root / f"VOC2012/JPEGImages/{number}.jpg", photo(rng))
        size = "<size><width>96</width><height>48</height></size>"
        save(root / f"VOC2012/Annotations/{number}.xml", f"<annotation>{size}{objects}</annotation>")


def write_all(root):
    rng = np.random.default_rng(0)
    write_cityscapes(root / "cityscapes", rng)
    write_bdd100k(root / "bdd100k", rng)
    write_sim10k(root / "sim10k", rng)
