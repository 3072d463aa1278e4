"""Matching labels to image files on disk."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from .files import IMAGE_SUFFIXES, list_files, path_parts, stem

Key = tuple[str, ...]

_PROBES = 200  # names tried on each candidate folder
_ROLE_FOLDERS = {"images", "jpegimages", "labels", "annotations"}


class ImageFolder:
    """Finds images by names that may come from another computer."""

    def __init__(self, root: Path, files: list[str] | None = None) -> None:
        """`files` are its images, if the caller has them listed already."""
        self.root, self._files = root, files

    @property
    def files(self) -> list[str]:
        if self._files is None:
            self._files = list_files(self.root, IMAGE_SUFFIXES)
        return self._files

    # Frames cut from videos share their names by the hundred, so namesakes are indexed, never scanned.
    @functools.cached_property
    def _by_ending(self) -> dict[Key, list[str]]:
        """Keys are paths read backwards from the name. A whole path ends with "", the root."""
        return _by_prefix({file: (*path_parts(file[len(str(self.root)) :])[::-1], "") for file in self.files})

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for file in self.files:
            index[stem(file)].append(file)
        return index

    @functools.cached_property
    def _namesakes_by_trail(self) -> dict[Key, list[str]]:
        return _by_prefix(
            {file: _trail(file) for files in self._by_stem.values() if files[1:] for file in files}
        )

    def exact(self, name: str) -> str:
        return os.path.join(self.root, name.replace("\\", "/"))  # noqa: PTH118 - Path is slow in bulk

    def has_exactly(self, name: str) -> bool:
        return os.path.isfile(self.exact(name))  # noqa: PTH113

    def find(self, name: str) -> str | None:
        """The file at that path, or else the one whose path in the folder ends it or is ended by it."""
        if self.has_exactly(name):
            return self.exact(name)
        wanted = tuple(path_parts(unquote(name))[::-1])
        fits = _first(self._by_ending, [wanted, *((*start, "") for start in _prefixes(wanted))])
        return fits[0] if len(fits) == 1 else None

    def partners(self, label_file: str) -> list[str]:
        """The images named like a label file; of several, those whose folders are named most alike."""
        files = self._by_stem.get(stem(label_file), [])
        return files if len(files) < 2 else _first(self._namesakes_by_trail, _prefixes(_trail(label_file)))


def _trail(file: str) -> Key:
    """A file's stem, then its folders from the inside out, without those that only name a role."""
    return stem(file), *(part for part in path_parts(file)[-2::-1] if part not in _ROLE_FOLDERS)


def _prefixes(key: Key) -> list[Key]:
    """Longest first."""
    return [key[:length] for length in range(len(key), 0, -1)]


def _by_prefix(keys: dict[str, Key]) -> dict[Key, list[str]]:
    index = defaultdict(list)
    for file, key in keys.items():
        for prefix in _prefixes(key):
            index[prefix].append(file)
    return index


def _first(index: dict[Key, list[str]], keys: list[Key]) -> list[str]:
    return next((index[key] for key in keys if key in index), [])


def folder_with(names: Sequence[str], candidates: Sequence[Path]) -> ImageFolder | None:
    """The candidate that holds most of the named images; of equals, the first."""
    probes = names[:: max(len(names) // _PROBES, 1)]
    folders = [ImageFolder(folder) for folder in dict.fromkeys(candidates) if folder.is_dir()]
    for finds in (ImageFolder.has_exactly, ImageFolder.find):
        best, most = None, 0
        for folder in folders:
            if most < len(probes) and (count := sum(bool(finds(folder, name)) for name in probes)) > most:
                best, most = folder, count
        if best:
            return best
    return None


def swapped(folder: Path, old: str, new: str) -> Path | None:
    """The existing folder whose path has `new` for the `old` among its last three components."""
    parts = list(folder.absolute().parts)
    for index in range(len(parts) - 1, max(len(parts) - 4, 0), -1):
        if parts[index].casefold() == old.casefold():
            other = Path(*parts[:index], new, *parts[index + 1 :])
            return other if other.is_dir() else None
    return None


def images_for(labels: Path) -> ImageFolder:
    """Where the images of a folder of per-image label files usually are."""
    above = labels.absolute().parent
    usual = [
        labels / "JPEGImages",
        labels,
        swapped(labels, "labels", "images") or swapped(labels, "annotations", "images"),
        above / "JPEGImages",
        above / "images",
    ]
    folders = (ImageFolder(folder) for folder in usual if folder and folder.is_dir())
    return next((folder for folder in folders if folder.files), ImageFolder(labels))
