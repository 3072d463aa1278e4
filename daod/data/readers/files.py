"""Finding and reading the files of a dataset."""

import json
import os
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ...errors import DaodError

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
MAX_LABEL_BYTES = 2 * 2**30


def list_files(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Sorted paths at any depth, through links, without hidden files and archive debris."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        visible = (name for name in names if not name.startswith("."))
        found += [f"{parent}/{name}" for name in visible if name[name.rfind(".") :].lower() in suffixes]
    return sorted(found)


def path_key(path: str) -> str:
    """A path as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", path.strip().replace("\\", "/")).casefold()


def read_bytes(path: str | Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    try:
        if Path(path).stat().st_size > limit:
            raise DaodError(f"{path}: the file is over the limit of {limit // 2**20:,} MiB; split it")
        return Path(path).read_bytes()
    except OSError as error:
        raise DaodError(f"{path}: {error.strerror}") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except UnicodeDecodeError as error:
        raise DaodError(f"{path}: not valid UTF-8 at byte {error.start}; save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise DaodError(f"{path}: not valid JSON: {error}") from error
