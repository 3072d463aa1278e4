"""YOLO's data.yaml and Darknet's obj.data: class names, and where each split is said to be."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ...errors import DaodError
from .files import containing, read_text
from .spelling import on_disk, split_named

SPLITS = ("train", "val", "test")
DATA_FILE_SUFFIXES = (".yaml", ".yml", ".data")
_NAME_FILES = ("data.yaml", "*.yaml", "*.yml", "*.names", "classes.txt", "_darknet.labels")
_CLASS_KEY = rb"(?im)(^|[{,])\W?(names|nc)\W{0,3}[:=]"
_SPLIT_KEY = rb"(?m)^(train|val|valid)\s*[:=]"
_EMPTY = ("", "~", "null", "none")


@dataclass(frozen=True)
class DataFile:
    """What a data file, or a plain list of class names, says.

    Args:
        path: the file.
        names: the class names by number.
        has_keypoints: whether the rows of its labels end with keypoints.
        root: its `path` key, or "".
        splits: for each of `SPLITS` that it has, the folders and image lists as they are written.
        by_roboflow: whether Roboflow wrote it, whose paths start with one "../" too many.
    """

    path: Path
    names: dict[int, str]
    has_keypoints: bool = False
    root: str = ""
    splits: dict[str, list[str]] = field(default_factory=dict)
    by_roboflow: bool = False


def read_data_file(path: Path) -> DataFile:
    try:
        if path.suffix.lower() == ".data":
            return _read_darknet(path)
        # BaseLoader keeps names such as "no" or "010" as text.
        content = yaml.load(read_text(path), yaml.BaseLoader)
        if not isinstance(content, dict):
            return DataFile(path, {})
        content = {key.strip().casefold(): value for key, value in content.items()}
        if "<<" in content and isinstance(content["<<"], dict):  # BaseLoader does not merge
            content = content["<<"] | content
        names = _numbered(content.get("names") or [])
        root = "".join(_paths("path", content.get("path", ""))[:1])
        return DataFile(path, names, "kpt_shape" in content, root, _splits(content), "roboflow" in content)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DaodError(f"{path}: not a valid YOLO data file: {' '.join(str(error).split())}") from error


def data_files_among(files: Sequence[str]) -> list[DataFile]:
    """Of the YAML and .data files in one folder, those that are no other program's settings."""
    found = []
    for file in files:
        if containing([file], _CLASS_KEY):
            found.append(read_data_file(Path(file)))
        elif containing([file], _SPLIT_KEY):
            with contextlib.suppress(DaodError):
                found.append(read_data_file(Path(file)))
    return found


def _numbered(names: Any) -> dict[int, str]:
    numbered = names if isinstance(names, dict) else dict(enumerate(names))
    if isinstance(names, str) or not all(isinstance(name, str) for name in numbered.values()):
        raise ValueError("'names' must be a list of names, or map numbers to names")
    return {int(number): name for number, name in numbered.items()}


def _paths(key: str, value: Any) -> list[str]:
    paths = value if isinstance(value, list) else [value]
    if not all(isinstance(path, str) for path in paths):
        raise ValueError(f"{key!r} must be a path or a list of paths")
    return [path.strip() for path in paths if path.strip().casefold() not in _EMPTY]


def _splits(content: dict[str, Any]) -> dict[str, list[str]]:
    splits = {}
    for split in SPLITS:
        keys = [split] if split in content else [key for key in content if split_named(key) == split]
        if paths := [path for key in keys for path in _paths(key, content[key])]:
            splits[split] = paths
    return splits


def _read_darknet(path: Path) -> DataFile:
    pairs = (line.partition("#")[0].partition("=") for line in read_text(path).splitlines())
    content = {key.strip().casefold(): value.strip() for key, _, value in pairs}
    written = content.get("names", "").replace("\\", "/")
    file = on_disk(path.parent, written) or on_disk(path.parent, written.rpartition("/")[2])
    names = _read_name_list(file).names if file and file.is_file() else {}
    splits = _splits(content)
    # With a single list, as CVAT writes it, the folder says as much.
    return DataFile(path, names, splits=splits if len(splits) > 1 else {})


def _read_name_list(path: Path) -> DataFile:
    lines = [line.strip() for line in read_text(path).strip().splitlines()]
    if not any(lines[1::2]):  # doubled line ends
        lines = lines[::2]
    return DataFile(path, dict(enumerate(lines)))


def class_list_in(folder: Path) -> DataFile | None:
    """The file in this very folder that lists the classes."""
    for pattern in _NAME_FILES:
        files = [file for file in sorted(folder.glob(pattern)) if not file.name.startswith(".")]
        if pattern.endswith((".yaml", ".yml")):
            contents = data_files_among([str(file) for file in files])
        else:
            contents = [_read_name_list(file) for file in files]
        found = [content for content in contents if content.names]
        if any(other.names != found[0].names for other in found):
            listed = ", ".join(other.path.name for other in found)
            raise DaodError(f"{folder}: {listed} list different classes; give the path of one")
        if found:
            return found[0]
    return None
