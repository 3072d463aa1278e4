"""Matching the image names in a label file to files on disk."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from ...errors import DaodError
from .files import IMAGE_SUFFIXES, list_files, path_key

_PROBES = 200  # names tried on each candidate folder


class ImageFolder:
    """Finds images by names that may come from another computer."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for file in list_files(self.root, IMAGE_SUFFIXES):
            index[path_key(file.rpartition("/")[2])].append(file)
        return index

    def exact(self, name: str) -> str:
        return os.path.join(self.root, name.replace("\\", "/"))  # noqa: PTH118 - Path is slow in bulk

    def find(self, name: str) -> str | None:
        """The file at that path, or else the only one whose path ends most like it."""
        if os.path.isfile(exact := self.exact(name)):  # noqa: PTH113
            return exact
        parts = path_key(unquote(name)).split("/")
        matches = self._by_name.get(parts[-1], [])
        for length in range(2, len(parts) + 1):
            if len(matches) > 1:
                matches = [file for file in matches if path_key(file).split("/")[-length:] == parts[-length:]]
        return matches[0] if len(matches) == 1 else None


def choose_folder(labels: Path, names: Sequence[str], candidates: Sequence[Path]) -> ImageFolder:
    """The candidate that holds most of the named images; of equals, the first."""
    probes = names[:: max(len(names) // _PROBES, 1)]
    folders = [ImageFolder(folder) for folder in dict.fromkeys(candidates) if folder.is_dir()]
    for finds in (lambda folder, name: Path(folder.exact(name)).is_file(), ImageFolder.find):
        best, most = None, 0
        for folder in folders:
            if (count := sum(bool(finds(folder, name)) for name in probes)) > most:
                best, most = folder, count
            if most == len(probes):
                break
        if best:
            return best
    raise DaodError(f"{labels}: cannot find its images, such as {names[0]}; write {labels}::IMAGE_FOLDER")
