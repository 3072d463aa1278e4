"""Finding the images that one big label file names."""

from collections.abc import Sequence
from pathlib import Path

from ..dataset import DatasetBuilder
from .locate import ImageFolder, folder_with


def _usual_folders(labels: Path) -> list[Path]:
    here, above = labels.parent, labels.absolute().parent.parent
    split = labels.stem.removeprefix("instances_")
    short = split.rpartition("_")[2]  # as in det_train.json
    beside = [here / split, here / "images" / split, here / "images", here]
    bdd100k = [base / "images" / "100k" / short for base in (above, above.parent)]
    return [*beside, above / "images" / split, above / split, above / "images", *bdd100k]


def locate_all(builder: DatasetBuilder, labels: Path, names: Sequence[str], root: Path | None) -> list[str]:
    """A path for each name. One that does not exist is reported when the images are checked."""
    folder = ImageFolder(root) if root else folder_with(names, _usual_folders(labels))
    if folder is None and names:
        builder.report(labels, f"cannot find its images, such as {names[0]}; write {labels}::IMAGE_FOLDER")
    folder = folder or ImageFolder(labels.with_suffix(""))
    return [folder.find(name) or folder.exact(name) for name in names]
