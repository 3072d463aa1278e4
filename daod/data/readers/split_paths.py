"""Where the splits of a YOLO data file are on this computer."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...errors import DaodError
from ..dataset import Problem
from .data_file import DataFile
from .spelling import is_absolute, is_role, on_disk, split_named, swapped


@dataclass(frozen=True)
class Splits:
    """A data file with its paths looked up.

    Args:
        data_file: as it is written.
        root: the dataset's folder.
        found: the folders and image lists of each split that is there in full.
        missing: for each other split, a path that is not there.
        notes: on paths that were found in another place than they name.
    """

    data_file: DataFile
    root: Path
    found: dict[str, list[Path]]
    missing: dict[str, str]
    notes: dict[str, list[Problem]]


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _at(base: Path, written: str) -> Path | None:
    """The path, if it or the folder of its labels exists: some exports come without images."""
    written = os.path.expanduser(written).replace("\\", "/")  # noqa: PTH111 - Path's fails on ~stranger
    start = Path("/") if written.startswith("/") else base
    if path := on_disk(start, written):
        return _normal(path)
    return _normal(start / written) if swapped(start / written, "images", "labels") else None


def _by_its_end(root: Path, written: str) -> Path | None:
    """The longest end of another computer's path that exists under `root`, and is of the same split."""
    parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    for start in range(len(parts)):
        if path := _at(root, "/".join(parts[start:])):
            only_roles = all(map(is_role, parts[start:]))
            if start and only_roles and (split_named(parts[start - 1]) or not is_absolute(written)):
                return None
            return path
    return None


def _look_up(data_file: DataFile, root: Path, written: str, within: Path | None) -> tuple[Path | None, bool]:
    """The path, and whether it is where the file says."""
    path = _at(root, written)
    if path and within and not path.is_relative_to(within):
        path = None
    if written.replace("\\", "/").startswith("../") and (inside := _at(root, written[3:])):
        if path and path != inside and not data_file.by_roboflow:
            raise DaodError(f"{data_file.path}: {written} could be {path} or {inside}; write the full path")
        return inside, True
    if path:
        return path, True
    return _by_its_end(root, written), False


def _roots(data_file: DataFile) -> list[Path]:
    """Where relative paths may start. YOLO's versions differ, and `path` is often another computer's."""
    here = _normal(data_file.path.parent)
    if not data_file.root:
        return [here, Path.cwd(), here.parent]
    if named := _at(here, data_file.root):
        return [named, here]
    bases = [Path.cwd(), here.parent, here / "datasets", here.parent / "datasets", Path.cwd() / "datasets"]
    elsewhere = [_at(base, data_file.root) for base in bases]
    return [here, *filter(None, elsewhere), *filter(None, [_by_its_end(here, data_file.root)])]


def _splits_at(data_file: DataFile, root: Path, within: Path | None) -> Splits:
    splits = Splits(data_file, root, {}, {}, {})
    spelled_as: dict[Path, str] = {}
    is_named_root = root == _at(data_file.path.parent, data_file.root)
    for split, entries in data_file.splits.items():
        paths = []
        splits.notes[split] = []
        for written in entries:
            path, is_exact = _look_up(data_file, root, written, within)
            # Two paths that differ must not become one through a loose match.
            if path is None or (spelled_as.setdefault(path, written) != written and not is_exact):
                splits.missing[split] = written
                break
            if not (is_exact and (is_named_root or is_absolute(written))):
                message = f"{Path(data_file.root, written)} is taken to be {path}"
                splits.notes[split].append(Problem(str(data_file.path), message, fatal=False))
            paths.append(path)
        else:
            splits.found[split] = paths
    return splits


def find_splits(data_file: DataFile, within: Path | None = None) -> Splits:
    """From the first root that has any. With `within`, only what lies in that folder counts."""
    roots = _roots(data_file)
    if within:
        within = _normal(within)
        roots = [root for root in roots if root.is_relative_to(within)] or [_normal(data_file.path.parent)]
    attempts = (_splits_at(data_file, root, within) for root in roots)
    return next((splits for splits in attempts if splits.found), None) or _splits_at(
        data_file, roots[0], within
    )
