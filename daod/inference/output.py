"""A prediction's output folder. Earlier results are replaced only by whole ones, and only if unedited."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..data.readers.own_files import MANIFEST, PREDICTIONS
from ..errors import DaodError, some_of
from ..files import locked, replacing
from .coco_writer import checksum, is_unedited

PICTURES = "pictures"
FRAMES = "frames"
_STAGING = ".predict.partial"


@contextlib.contextmanager
def staged(output: Path, folders: Sequence[str]) -> Iterator[Path]:
    """An empty folder to write into. Its results move to `output` if the block leaves a JSON file there.

    Args:
        folders: the names of the results beside that file.
    """
    staging = output / _STAGING
    try:
        with locked(output):
            _require_replaceable(output, folders)
            shutil.rmtree(staging, ignore_errors=True)  # a killed prediction's
            staging.mkdir()
            try:
                yield staging
                if (staging / PREDICTIONS).exists():
                    _write_manifests([staging / name for name in folders])
                    _require_replaceable(output, folders)  # the user may have been at work meanwhile
                    _move_results(staging, output, folders)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise DaodError(f"cannot write to {output}: {error}") from error


def is_litter(name: str) -> bool:
    """Whether a file browser leaves files of this name."""
    return name.startswith((".DS_Store", "._", "Thumbs.db", "desktop.ini"))


def _write_manifests(folders: Sequence[Path]) -> None:
    for folder in folders:
        if folder.exists():
            checksums = {name: _checksum_of(folder / name) for name in _names_in(folder)}
            with replacing(folder / MANIFEST) as stream:
                stream.write(json.dumps(checksums, indent=0).encode())


def _move_results(staging: Path, output: Path, folders: Sequence[str]) -> None:
    """The JSON goes first and comes last, so that it never lies beside another prediction's frames."""
    for name in (PREDICTIONS, *folders):
        if (output / name).exists():
            (output / name).rename(staging / f"earlier_{name}")
    for name in (*folders, PREDICTIONS):
        if (staging / name).exists():
            (staging / name).rename(output / name)


def _require_replaceable(output: Path, folders: Sequence[str]) -> None:
    predictions = output / PREDICTIONS
    theirs = [file for name in folders for file in _users_files(output / name)]
    if predictions.exists() and not (predictions.is_file() and is_unedited(predictions)):
        theirs.insert(0, predictions)
    if theirs:
        raise DaodError(
            f"{some_of(theirs)} would be written over, but is not as daod left it: "
            "choose another --output, or move it away"
        )


def _users_files(folder: Path) -> list[Path]:
    """What the folder's manifest does not vouch for."""
    if folder.is_symlink() or folder.is_file():
        return [folder]
    try:
        checksums = dict(json.loads((folder / MANIFEST).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        checksums = {}
    return [
        folder / name
        for name in _names_in(folder)
        if name not in checksums or checksums[name] != _checksum_of(folder / name)
    ]


def _names_in(folder: Path) -> Iterator[str]:
    """The files and links at any depth, relative to `folder`."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in sorted(files + links):
            if name != MANIFEST and not is_litter(name):
                yield os.path.relpath(f"{parent}/{name}", folder)


def _checksum_of(file: Path) -> str:
    with file.open("rb") as stream:
        return checksum(stream)
