"""How other tools and computers spell paths, and the folder names that datasets have in common."""

import re
from pathlib import Path
from urllib.parse import unquote

from .files import PICTURE_SUFFIXES, path_parts, suffix

_ROLE_FOLDER = re.compile(r"(jpeg)?images?|imgs?|labels?|annotations?|anns?|(image|label)_2")
_SPLIT_NAME = re.compile(r"(train)(?:ing)?\d*|(val)(?:id|idation)?\d*|(test)(?:ing)?\d*")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}((-[0-9a-f]{4}){3}-[0-9a-f]{12})?[-_]")
_GAPS = re.compile(r"[\s_+]+")


def spellings(name: str) -> list[str]:
    """With forward slashes: the name as it is written, then without a URL's query and percent-encoding."""
    path = name.strip().strip('"')
    path = re.sub(r"^.*/local-files/?\?d=", "", path)  # Label Studio
    path = re.sub(r"(\.\w+)[?#].*$", r"\1", path)
    forms = dict.fromkeys([name, unquote(path), unquote(unquote(path))])
    return [form.replace("\\", "/") for form in forms]


def is_absolute(name: str) -> bool:
    """On any computer: /home/a.jpg, C:\\a.jpg and s3://bucket/a.jpg all are."""
    return bool(re.match(r'\s*"?([/\\~]|[A-Za-z][A-Za-z0-9]*:[/\\])', name))


def plain_stem(path: str) -> str:
    """What stays of a file's name when tools change its case, its gaps or its ending."""
    name = path_parts(path)[-1]
    if suffix(name) in (".txt", ".xml"):
        name = name[:-4]
    if suffix(name) in PICTURE_SUFFIXES:
        name = name.rpartition(".")[0]
    return _GAPS.sub("_", name)


def without_upload_prefix(stem: str) -> str:
    """Labelling servers put a random number before the name of each upload."""
    return _UPLOAD_PREFIX.sub("", stem)


def is_role(folder: str) -> bool:
    """Whether a folder's name says only what kind of file it holds, and not of which set."""
    return bool(_ROLE_FOLDER.fullmatch(folder.casefold()))


def split_named(word: str) -> str | None:
    """The split that a folder's name or a key stands for: "train", "val" or "test"."""
    match = _SPLIT_NAME.fullmatch(word.strip().casefold())
    return match[match.lastindex or 0] if match else None


def on_disk(base: Path, relative: str) -> Path | None:
    """The existing path that `relative` names, whatever its slashes, letter case and Unicode form."""
    path = base
    for part in filter(None, relative.replace("\\", "/").split("/")):
        if _exists(path / part):
            path = path / part
            continue
        entries = path.iterdir() if path.is_dir() else ()
        alike = [entry for entry in entries if path_parts(entry.name) == path_parts(part)]
        if len(alike) != 1:
            return None
        path = alike[0]
    return path


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # too long a name, or another user's folder
        return False


def swapped(folder: Path, old: str, new: str, depth: int = 3) -> Path | None:
    """The existing folder whose path has `new` for the `old` among its last `depth` components."""
    parts = folder.absolute().parts
    for index in range(len(parts) - 1, max(len(parts) - 1 - depth, 0), -1):
        if parts[index].casefold() == old.casefold():
            other = on_disk(Path(*parts[:index]), "/".join([new, *parts[index + 1 :]]))
            return other if other and other.is_dir() else None
    return None
