"""Finding and reading the files of a dataset."""

import codecs
import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ijson

from ...errors import DaodError, some_of

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".png", ".apng", ".gif", ".webp"),
    *(".bmp", ".dib", ".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm"),
}
# Pictures that must be converted first.
UNREADABLE_SUFFIXES = {
    *(".heic", ".heif", ".hif", ".avif", ".jxl", ".jxr", ".jpx", ".jpf", ".tga", ".pcx", ".qoi", ".psd"),
    *(".exr", ".hdr", ".pfm", ".dcm", ".fits", ".svg"),
    *(".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf", ".pef", ".srw"),
}
PICTURE_SUFFIXES = IMAGE_SUFFIXES | UNREADABLE_SUFFIXES
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx"),
    *(".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2t", ".m2ts", ".wmv", ".asf", ".flv", ".ogv"),
    *(".mxf", ".dv", ".dav", ".rm", ".rmvb", ".nut", ".y4m", ".ivf"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
}
MAX_JSON_BYTES = 2**30  # for a file that is parsed whole
MAX_STREAMED_BYTES = 8 * 2**30
MAX_SMALL_BYTES = 16 * 2**20  # for one image's labels, or a list of classes
_SNIFFED_FILES = 20
_SNIFFED_BYTES = 2**16


def suffix(path: str) -> str:
    return path[path.rfind(".") :].lower()


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def list_files(folder: Path, suffixes: Collection[str], recursive: bool = True) -> list[str]:
    """Sorted paths, through links, without hidden files and archive debris."""
    found = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        found += [f"{parent}/{name}" for name in names if name[0] != "." and suffix(name) in suffixes]
        if not recursive:
            break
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


def stream_json_list(path: Path) -> Iterator[Any]:
    """The items of a top-level JSON list, one by one."""
    with reading(path, MAX_STREAMED_BYTES) as file, file.open("rb") as stream:
        if stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            stream.seek(0)
        try:
            yield from ijson.items(stream, "item", use_float=True)
        except ijson.JSONError as error:
            reason = " ".join(str(error).split())
            raise DaodError(f"{path}: not valid JSON in UTF-8: {reason}") from error


def ends(file: str | Path) -> bytes:
    """A file's first and last bytes, to tell its format by. Dropping zeros shows ASCII words in UTF-16."""
    with reading(file, MAX_STREAMED_BYTES) as path, path.open("rb") as stream:
        head = stream.read(_SNIFFED_BYTES)
        stream.seek(max(stream.seek(0, os.SEEK_END) - _SNIFFED_BYTES, len(head)))
        content = (head + stream.read()).replace(b"\0", b"").replace(b"\r", b"\n")
    return content.lstrip(b"\xef\xbb\xbf\xff\xfe \t\n")  # byte-order marks and white space


def containing(files: Sequence[str], pattern: bytes) -> list[str]:
    """Those of the first few files whose `ends` match."""
    return [file for file in files[:_SNIFFED_FILES] if re.search(pattern, ends(file))]


def by_folder(files: Iterable[str]) -> dict[str, list[str]]:
    folders = defaultdict(list)
    for file in files:
        folders[folder_of(file)].append(file)
    return dict(folders)


def require_fields(entry: Any, wanted: Sequence[str], what: str) -> None:
    """For use inside `expecting`. `what` names the entry, as in "image number 3"."""
    if not isinstance(entry, dict):
        raise ValueError(f"{what} must be an object with {', '.join(wanted)}, not {str(entry)[:40]!r}")
    for field in wanted:
        if field not in entry:
            raise ValueError(
                f"{what} lacks the field {field!r}: it has {some_of(list(entry), 10) or 'no keys'}, "
                f"and needs {', '.join(wanted)}"
            )


def is_true(value: Any) -> bool:
    """A flag, as labelling tools spell it."""
    return bool(value) and str(value).strip().lower() in ("1", "1.0", "true", "yes")


@contextmanager
def expecting(format: str, path: str | Path) -> Iterator[None]:
    """Turns the errors that a wrong structure causes into one that names the file."""
    try:
        yield
    except KeyError as error:
        raise DaodError(f"{path}: an entry lacks the field {error}") from error
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise DaodError(f"{path}: not a valid {format} file: {error}") from error
