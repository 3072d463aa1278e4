"""Matching names and label files to image files on disk."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from .files import by_folder, folder_of, name_of, path_parts, stem, suffix
from .folder import list_pictures, readable
from .spelling import is_absolute, is_role, plain_stem, spellings, split_named, without_upload_prefix

Trail = tuple[str, ...]  # the folders of a path, from the inside out

_TOP = "/"  # ends a trail that is whole; no folder has this name
# From the strictest: of files that fit equally well, those whose name is equal by one of these win.
_LIKENESSES: tuple[Callable[[str], str], ...] = (
    name_of,
    lambda path: path_parts(path)[-1],
    lambda path: name_of(path).rpartition(".")[0],
    stem,
)


class ImageFolder:
    """Finds images by names that may come from another computer.

    Args:
        root: the folder.
        pictures: those that count, if the caller has them listed already; else all under `root`.
    """

    def __init__(self, root: Path, pictures: list[str] | None = None) -> None:
        self.root = root
        self._pictures = pictures
        # Frames cut from videos share their names by the hundred, so namesakes are indexed, never scanned.
        self._namesakes: dict[tuple[int, bool], dict[Trail, list[str]]] = {}
        self._narrowed: dict[tuple[int, str], list[str]] = {}

    @property
    def pictures(self) -> list[str]:
        """With those that cannot be read."""
        if self._pictures is None:
            self._pictures = list_pictures(self.root)
        return self._pictures

    @functools.cached_property
    def files(self) -> list[str]:
        return readable(self.pictures)

    def exact(self, name: str) -> str:
        return os.path.join(self.root, name.replace("\\", "/"))  # noqa: PTH118 - Path is slow in bulk

    def has_exactly(self, name: str) -> bool:
        return os.path.isfile(self.exact(name))  # noqa: PTH113

    def named(self, name: str) -> list[str]:
        """The files that a path or URL may mean: namesakes, and of several those in the likest folders."""
        for spelling in spellings(name):
            if files := self._with_stem_of(spelling):
                wanted = _trail(folder_of(spelling))
                files = self._closest(files, spelling, wanted, by_role=False)
                if len(files) > 1 or self._may_be_named(files[0], spelling, wanted):
                    return files
        return []

    def may_be_at_top(self, file: str, name: str) -> bool:
        """Whether `file` is in no set's folder, and the folders in `name` may be another computer's."""
        wanted = _trail(folder_of(spellings(name)[0]))
        return not _without_roles(self._trail_inside(file)) and self._may_be_named(file, name, wanted)

    def partners(self, label_file: str) -> list[str]:
        """The images named like a label file; of several, those whose folders are named most alike."""
        if not (files := self._with_stem_of(label_file) or self._with_stem_of(spellings(label_file)[-1])):
            return []
        wanted = _set_trail(folder_of(label_file))
        files = self._closest(files, label_file, wanted, by_role=True)
        return [] if len(files) == 1 and self._is_of_another_set(files[0], wanted) else files

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        return _index((plain_stem(file), file) for file in self.files)

    @functools.cached_property
    def _by_stem_before_upload(self) -> dict[str, list[str]]:
        stems = self._by_stem.items()
        return _index((without_upload_prefix(key), file) for key, files in stems for file in files)

    def _with_stem_of(self, path: str) -> list[str]:
        # A prefix goes from one side only: 20240101-7.jpg is not 20240102-7.jpg.
        key = plain_stem(path)
        return (
            self._by_stem.get(key)
            or self._by_stem.get(without_upload_prefix(key))
            or self._by_stem_before_upload.get(key, [])
        )

    def _closest(self, files: list[str], path: str, wanted: Trail, by_role: bool) -> list[str]:
        """`files` is a list of this object's indices. `by_role` compares as for a label file's path."""
        if len(files) == 1:
            return files
        if (id(files), by_role) not in self._namesakes:
            trails = {
                file: _set_trail(folder_of(file)) if by_role else (*self._trail_inside(file), _TOP)
                for file in files
            }
            entries = ((start, file) for file, trail in trails.items() for start in _starts(trail))
            self._namesakes[id(files), by_role] = _index(entries)
        index = self._namesakes[id(files), by_role]
        keys = (key for start in _starts(wanted) for key in ((*start, _TOP), start))
        files = next(index[key] for key in keys if key in index)
        if len(files) == 1:
            return files
        if (id(files), name_of(path)) not in self._narrowed:
            equal = ([file for file in files if like(file) == like(path)] for like in _LIKENESSES)
            self._narrowed[id(files), name_of(path)] = next(filter(None, equal), files)
        return self._narrowed[id(files), name_of(path)]

    def _trail_inside(self, file: str) -> Trail:
        return _trail(folder_of(file).removeprefix(str(self.root)))

    @functools.cached_property
    def _trails(self) -> set[Trail]:
        return {self._trail_inside(files[0]) for files in by_folder(self.files).values()}

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        return {name for trail in self._trails for name in trail}

    def _is_of_another_set(self, file: str, wanted: Trail) -> bool:
        """Whether the wanted path names a folder or a split that this file is not in, though others are."""
        own = self._trail_inside(file)
        above = _set_trail(str(self.root))
        differing = _first_difference(wanted, _without_roles(own))
        if differing is None or differing in own or differing in above:
            return False
        own_splits = {split_named(name) for name in own} - {None}
        if own_splits and split_named(differing):
            return split_named(differing) not in own_splits
        return differing in self._folder_names

    def _may_be_named(self, file: str, name: str, wanted: Trail) -> bool:
        """Whether the only namesake is the image meant. For night/1.jpg, day/1.jpg is not."""
        own = self._trail_inside(file)
        if wanted in self._trails and (wanted or suffix(file) != suffix(name)):
            return own == wanted
        wanted = _without_roles(wanted)
        own = _without_roles(own)
        if self._is_of_another_set(file, wanted):
            return False
        return is_absolute(name) or not (_first_difference(wanted, own) and _first_difference(own, wanted))


@functools.lru_cache(maxsize=2**16)
def _trail(folder: str) -> Trail:
    return tuple(name for name in reversed(path_parts(folder)) if name)


def _without_roles(trail: Trail) -> Trail:
    return tuple(name for name in trail if not is_role(name))


def _set_trail(folder: str) -> Trail:
    """What a folder of labels and its folder of images have in common."""
    return _cached_set_trail(folder if folder.startswith("/") else f"{Path.cwd()}/{folder}")


@functools.lru_cache(maxsize=2**16)
def _cached_set_trail(folder: str) -> Trail:
    return _without_roles(_trail(os.path.normpath(folder)))


def _first_difference(trail: Trail, other: Trail) -> str | None:
    """The innermost folder of `trail` that `other` does not have at that place."""
    return next((name for depth, name in enumerate(trail) if other[depth : depth + 1] != (name,)), None)


def _starts(trail: Trail) -> Sequence[Trail]:
    """Longest first, down to the empty one."""
    return [trail[:length] for length in range(len(trail), -1, -1)]


def _index[Key](entries: Iterable[tuple[Key, str]]) -> dict[Key, list[str]]:
    index = defaultdict(list)
    for key, file in entries:
        index[key].append(file)
    return dict(index)
