"""Small datasets written from a dictionary, and read back in a form that is easy to compare."""

import json
from pathlib import Path

from PIL import Image

from daod.data import open_dataset
from daod.data.checks import with_image_sizes

PHOTO = object()  # stands for a 640×360 image
ROW = "0 0.5 0.5 0.2 0.2\n"
ROW_BOX = (256, 144, 384, 216)


def tree(root, files):
    """Dictionaries and lists stand for JSON."""
    for number, (name, content) in enumerate(files.items()):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is PHOTO:
            Image.new("RGB", (640, 360), (40 * number % 256, 90, 0)).save(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return root


def coco(names=("a.jpg",), boxes=({"bbox": [10, 10, 50, 50]},)):
    """Each image has all the boxes."""
    return {
        "images": [{"id": n, "file_name": name, "width": 640, "height": 360} for n, name in enumerate(names)],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [{"image_id": n, "category_id": 1, **box} for n in range(len(names)) for box in boxes],
    }


def bndbox(*corners):
    return "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*corners)


def voc(*shapes):
    objects = "".join(f"<object><name>car</name>{shape}</object>" for shape in shapes)
    return f"<annotation>{objects}</annotation>"


def kitti(name, *corners):
    return f"{name} 0.00 0 -1.5 {' '.join(map(str, corners))} 1.5 1.6 3.9 1.0 1.5 20.0 -1.5\n"


def opened(entry, **options):
    return with_image_sizes(open_dataset(str(entry), **options))


def errors(entry):
    return " ".join(str(problem) for problem in opened(entry).problems if problem.fatal)


def notes(entry, **options):
    return " ".join(str(problem) for problem in opened(entry, **options).problems if not problem.fatal)


def read(root, entry="", **options):
    """Each image's path under `root`, with its classes and boxes. There must be no error."""
    dataset = opened(root / entry, **options)
    assert [problem for problem in dataset.problems if problem.fatal] == []
    images = {}
    for image, file in enumerate(dataset.files):
        rows = dataset.box_rows(image)
        boxes = zip(dataset.box_classes[rows], dataset.boxes[rows].round(1).tolist(), strict=True)
        name = Path(file).resolve().relative_to(root.resolve()).as_posix()
        images[name] = [(dataset.classes[kind], *box) for kind, box in boxes]
    return images
