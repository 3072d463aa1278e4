"""Finding and reading the files of a dataset."""

import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import DaodError

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
MAX_JSON_BYTES = 2**30  # for a file that is parsed whole
MAX_STREAMED_BYTES = 8 * 2**30
MAX_SMALL_BYTES = 16 * 2**20  # for one image's labels, or a list of classes


def suffix(path: str) -> str:
    return path[path.rfind(".") :].lower()


def list_files(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Sorted paths at any depth, through links, without hidden files and archive debris."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        found += [f"{parent}/{name}" for name in names if name[0] != "." and suffix(name) in suffixes]
    return sorted(found)


def path_parts(path: str) -> list[str]:
    """A path's components, as Windows and macOS compare them."""
    parts = unicodedata.normalize("NFC", path.strip().replace("\\", "/")).casefold().split("/")
    return [part for part in parts if part not in ("", ".", "..")] or [""]


def stem(path: str) -> str:
    name = path_parts(path)[-1]
    return name.rpartition(".")[0] or name


@contextmanager
def reading(path: str | Path, limit: int) -> Iterator[Path]:
    """Refuses a file over `limit` bytes, and names the file in errors from reading it."""
    try:
        if (file := Path(path)).stat().st_size > limit:
            raise DaodError(f"{path}: the file is over the limit of {limit // 2**20:,} MiB")
        yield file
    except OSError as error:
        raise DaodError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise DaodError(f"{path}: the text is not UTF-8; save it with that encoding") from error
    except (json.JSONDecodeError, RecursionError) as error:
        raise DaodError(f"{path}: not valid JSON: {error}") from error


def read_text(path: str | Path, limit: int = MAX_SMALL_BYTES) -> str:
    with reading(path, limit) as file:
        return file.read_text("utf-8-sig")


def read_json(path: str | Path, limit: int = MAX_JSON_BYTES) -> Any:
    with reading(path, limit) as file:
        return json.loads(file.read_bytes())


def stream_json_list(path: Path, window: int = MAX_SMALL_BYTES) -> Iterator[Any]:
    """The objects of a top-level JSON list, one by one. No object may be longer than `window`."""
    decode, gap = json.JSONDecoder().raw_decode, re.compile(r"[\s,\[]*")
    with reading(path, MAX_STREAMED_BYTES) as file, file.open(encoding="utf-8-sig") as stream:
        text, at = "", 0
        while True:
            if len(text) - at < window and (more := stream.read(window)):
                text, at = text[at:] + more, 0
                continue
            at = gap.match(text, at).end()  # type: ignore[union-attr]
            if text.startswith("]", at):
                return
            item, at = decode(text, at)
            yield item


@contextmanager
def expecting(format: str, path: str | Path) -> Iterator[None]:
    """Turns the errors that a wrong structure causes into one that names the file."""
    try:
        yield
    except KeyError as error:
        raise DaodError(f"{path}: an entry lacks the field {error}") from error
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise DaodError(f"{path}: not a valid {format} file: {error}") from error
