"""The arguments `classes` and `rename` of the Python API, as config keys."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import DaodError

Classes = str | Iterable[str] | None
Renames = Mapping[str, str] | Iterable[tuple[str, str]] | None


def with_class_overrides(overrides: Sequence[Any], classes: Classes, rename: Renames) -> list[Any]:
    """KEY VALUE pairs, with DATASETS.CLASSES and DATASETS.RENAME added for the arguments that are given.

    Args:
        classes: the names to keep, after renaming. A string is split at its commas.
        rename: each old name of the labels with its new one, as a mapping or as pairs.
    """
    pairs = list(overrides)
    for argument, key, value in (
        ("--classes", "DATASETS.CLASSES", class_names(classes)),
        ("--rename", "DATASETS.RENAME", renamings(rename)),
    ):
        if value and key in overrides[::2]:
            raise DaodError(f"give either {argument} or {key}, not both")
        if value:
            pairs += [key, value]
    return pairs


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and bool(name.strip())


def class_names(classes: Classes) -> tuple[str, ...]:
    """As DATASETS.CLASSES takes them."""
    if classes is None:
        return ()
    if isinstance(classes, str):
        classes = classes.split(",")
    names = list(classes) if isinstance(classes, Iterable) else [classes]
    if not all(map(_is_name, names)):
        raise DaodError(f"classes must be names, such as ['car', 'person'], not {names!r}")
    return tuple(name.strip() for name in names)


def renamings(rename: Renames) -> tuple[tuple[str, str], ...]:
    """As DATASETS.RENAME takes them."""
    if rename is None:
        return ()
    pairs = rename.items() if isinstance(rename, Mapping) else rename
    by_old_name: dict[str, tuple[str, str]] = {}
    for pair in pairs if isinstance(pairs, Iterable) else [pairs]:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(map(_is_name, pair))):
            raise DaodError(f"rename must map names to names, such as {{'van': 'car'}}, not {rename!r}")
        old, new = (name.strip() for name in pair)
        _, earlier = by_old_name.setdefault(old.casefold(), (old, new))
        if earlier != new:
            raise DaodError(f"{old} cannot be renamed to both {earlier} and {new}")
    return tuple(by_old_name.values())
