"""Reading a folder: which of its files are labels, and in which format."""

import functools
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from ...errors import DaodError, some_of
from ..dataset import Dataset, Problem
from . import cityscapes
from .bdd100k import read_bdd100k
from .coco import read_coco
from .data_file import DATA_FILE_SUFFIXES, DataFile
from .files import PICTURE_SUFFIXES, VIDEO_SUFFIXES, containing, ends, folder_of, path_parts, suffix
from .folder import list_pictures, readable, unlabelled
from .foreign import refuse_foreign
from .kitti import kitti_files, read_kitti
from .locate import ImageFolder
from .own_files import is_own_predictions
from .per_image import images_for
from .spelling import on_disk, plain_stem, swapped
from .voc import read_voc
from .yolo import has_yolo_rows, label_texts, read_yolo

Reader = Callable[[], Dataset]

_LABEL_JSON = rb'"(file_name|bbox|annotations)"\s*:|\A\[[\s\S]*"box2d"'
_MIRRORS = (
    ("images", "labels"),
    ("JPEGImages", "Annotations"),
    ("image_2", "label_2"),
    ("images", "annotations"),
)


class Contents:
    """The user's files under a folder, by kind.

    Args:
        folder: it is listed at once, at any depth.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        kinds = defaultdict(list)
        for file in list_pictures(folder, {".json", ".xml", ".txt", *DATA_FILE_SUFFIXES, *VIDEO_SUFFIXES}):
            if file.endswith(cityscapes.LABEL_SUFFIX):
                kinds["instances"].append(file)
            elif "_gtFine_" not in file:
                kinds["pictures" if suffix(file) in PICTURE_SUFFIXES else suffix(file)].append(file)
        self.pictures = kinds["pictures"]
        self.videos = sorted(file for ending in VIDEO_SUFFIXES for file in kinds[ending])
        self.instances = kinds["instances"]
        self.json = kinds[".json"]
        self.xml = kinds[".xml"]
        self.texts = label_texts(kinds[".txt"], self.pictures)
        self.data_files = [file for ending in DATA_FILE_SUFFIXES for file in kinds[ending]]


def read_json_labels(path: Path, images: Path | None, labels: bool) -> Dataset:
    refuse_foreign([str(path)])
    if ends(path).startswith(b"["):
        return read_bdd100k([str(path)], False, images, labels)
    return read_coco(path, images, labels)


def read_contents(
    contents: Contents, images: Path | None, labels: bool, data_file: DataFile | None = None
) -> Dataset:
    """All that a folder holds. `data_file` names the classes of YOLO labels."""
    folder = contents.folder
    if not labels and contents.pictures and not images:
        inner = on_disk(folder, "JPEGImages")  # VOC's masks lie beside it
        own = [file for file in contents.pictures if inner and Path(file).is_relative_to(inner)]
        return unlabelled(str(folder), own or contents.pictures)
    readers = _readers(contents, images, labels, data_file)
    if not readers and not images:  # the folder may be the images of labels beside it
        mirrors = filter(None, (swapped(folder, *names) for names in _MIRRORS))
        found = (_per_image_readers(Contents(other), folder, labels, data_file) for other in mirrors)
        readers = next(filter(None, found), {})
    if not readers:
        readers = _own_predictions(contents, images, labels)
    if len(readers) > 1:
        raise DaodError(
            f"{folder} holds several sets of labels; give the path of one: {some_of(list(readers), 6)}"
        )
    if readers:
        return next(iter(readers.values()))()
    dataset = unlabelled(str(folder), contents.pictures)
    if labels and (unread := contents.json + contents.xml):
        refuse_foreign(unread)
        message = f"not COCO, Pascal VOC, YOLO or KITTI labels, so not read: {some_of(unread)}"
        dataset.problems.append(Problem(str(folder), message, fatal=not len(dataset)))
    return dataset


def _label_json(contents: Contents) -> list[str]:
    return [file for file in containing(contents.json, _LABEL_JSON) if not is_own_predictions(file)]


def _json_readers(files: list[str], images: Path | None, labels: bool) -> dict[str, Reader]:
    return {file: functools.partial(read_json_labels, Path(file), images, labels) for file in files}


def _own_predictions(contents: Contents, images: Path | None, labels: bool) -> dict[str, Reader]:
    """They count where there are no other labels, but a subfolder's never label the user's images."""
    files = [file for file in containing(contents.json, _LABEL_JSON) if is_own_predictions(file)]
    if contents.pictures or not labels:
        files = [file for file in files if Path(file).parent == contents.folder]
    return _json_readers(files, images, labels)


def _readers(
    contents: Contents, images: Path | None, labels: bool, data_file: DataFile | None
) -> dict[str, Reader]:
    """A reader for each set of labels in the folder, under a description of it."""
    readers = _json_readers(_label_json(contents), images, labels)
    return readers | _per_image_readers(contents, images, labels, data_file)


def _per_image_readers(
    contents: Contents, images: Path | None, labels: bool, data_file: DataFile | None
) -> dict[str, Reader]:
    name = str(contents.folder)

    def pictures(files: list[str]) -> ImageFolder:
        return ImageFolder(images) if images else images_for(contents.folder, files, contents.pictures)

    def reader(files: list[str], read: Callable[[list[str], ImageFolder], Dataset]) -> Reader:
        if labels:
            return lambda: read(files, pictures(files))
        return lambda: unlabelled(name, pictures(files).pictures)

    readers = {}
    if contents.instances:
        readers["Cityscapes"] = reader(
            contents.instances,
            lambda files, folder: cityscapes.read_cityscapes(name, readable(folder.pictures), files),
        )
    elif containing(contents.json, rb'\A\{[\s\S]*"frames"\s*:'):
        readers["BDD100K files"] = lambda: read_bdd100k(
            contents.json, True, pictures(contents.json).root, labels
        )
    if xml := containing(contents.xml, rb"(?i)<(\w+:)?annotation[\s>/]"):
        readers[f"Pascal VOC in {folder_of(xml[0])}"] = reader(
            contents.xml, functools.partial(read_voc, name)
        )
    if kitti := kitti_files(contents.texts):
        readers[f"KITTI in {folder_of(kitti[0])}"] = reader(kitti, functools.partial(read_kitti, name))
    texts = sorted(set(contents.texts) - set(kitti))
    if has_yolo_rows(texts) or (not readers and _placed_like_labels(texts, contents)):
        readers[f"YOLO in {folder_of(texts[0])}"] = reader(
            texts, lambda files, folder: read_yolo(contents.folder, files, folder, data_file)
        )
    return readers


def _placed_like_labels(texts: list[str], contents: Contents) -> bool:
    """Broken or empty files count too, so that their errors show. Beside COCO labels they are captions."""
    if not texts or _label_json(contents):
        return False
    if not contents.pictures:
        return "labels" in path_parts(str(contents.folder.absolute()))[-2:]
    return not set(map(plain_stem, contents.pictures)).isdisjoint(map(plain_stem, texts))
