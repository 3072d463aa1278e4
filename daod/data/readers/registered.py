"""Datasets in Detectron2's catalog."""

from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ...errors import DaodError
from ..dataset import Dataset, DatasetBuilder
from .conventions import CORNER_AND_SIZE, CORNERS, checked


def read_registered(name: str, labels: bool) -> Dataset:
    try:
        records = DatasetCatalog.get(name)
    except (OSError, AssertionError) as error:
        raise DaodError(f"{name}: the registered dataset cannot be loaded: {error}") from error
    builder = DatasetBuilder(name, "registered")
    metadata = MetadataCatalog.get(name)
    own_ids = {index: own for own, index in metadata.get("thing_dataset_id_to_contiguous_id", {}).items()}
    names = metadata.get("thing_classes", []) if labels else []
    classes = [builder.add_class(class_name, own_ids.get(n, n)) for n, class_name in enumerate(names)]
    stated = CORNERS
    for record in records:
        size = record.get("height", 0), record.get("width", 0)
        image = builder.add_image(record["file_name"], *size, record.get("image_id"))
        for box in record.get("annotations", []) if labels else []:
            if not 0 <= box["category_id"] < len(classes):
                raise DaodError(f"{name}: thing_classes has no name for category_id {box['category_id']}")
            if box["bbox_mode"] in (BoxMode.XYXY_REL, BoxMode.XYWH_REL):
                raise DaodError(f"{name}: boxes must be in pixels, but bbox_mode is a relative one")
            if box["bbox_mode"] == BoxMode.XYWH_ABS:
                stated = CORNER_AND_SIZE
            corners = BoxMode.convert([float(v) for v in box["bbox"]], box["bbox_mode"], BoxMode.XYXY_ABS)
            crowd = bool(box.get("iscrowd"))
            builder.add_box(image, classes[box["category_id"]], corners, crowd, box.get("area", 0))
    return checked(builder, stated)


def to_records(dataset: Dataset) -> list[dict[str, Any]]:
    """Detectron2's dataset dicts."""
    records: list[dict[str, Any]] = [
        {"file_name": file, "image_id": image_id, "height": height, "width": width, "annotations": []}
        for file, image_id, (height, width) in zip(
            dataset.files, dataset.image_ids, dataset.sizes.tolist(), strict=True
        )
    ]
    columns = dataset.box_images, dataset.box_classes, dataset.boxes, dataset.crowd.astype(int)
    for image, kind, box, crowd in zip(*(column.tolist() for column in columns), strict=True):
        records[image]["annotations"].append(
            {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": kind, "iscrowd": crowd}
        )
    return records
