"""Finding the images that a label file or a list names."""

import filecmp
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ...errors import DaodError, some_of
from ..dataset import DatasetBuilder, Problem
from .locate import ImageFolder

_PROBES = 200  # names tried on each candidate folder


def loose_match_problems(source: str | Path, matches: Sequence[tuple[str, str]]) -> list[Problem]:
    """One note for all the names that were taken for a file of another name or folder."""
    if not matches:
        return []
    examples = some_of([f"{name} is taken to be {file}" for name, file in matches], 2)
    return [Problem(str(source), f"{len(matches)} image(s) found by a loose match: {examples}", fatal=False)]


def _usual_folders(labels: Path) -> list[Path]:
    here = labels.parent
    above = labels.absolute().parent.parent
    split = labels.stem.removeprefix("instances_")
    short = split.rpartition("_")[2]  # as in det_train.json
    folders = [here / split, here / "images" / split, here, here / "images"]
    folders += [above / "images" / split, above / split]
    folders += [base / "images" / "100k" / short for base in (above, above.parent)]
    return [*folders, above / "images"]


def _holding_most(
    folders: Sequence[ImageFolder], probes: Sequence[str], finds: Callable[[ImageFolder, str], object]
) -> ImageFolder | None:
    best = None
    most = 0
    for folder in folders:
        if most < len(probes) and (count := sum(bool(finds(folder, name)) for name in probes)) > most:
            best = folder
            most = count
    return best


def folder_with(names: Sequence[str], candidates: Sequence[Path], start: Path) -> ImageFolder | None:
    """The candidate that holds most of the named images; of equals, the first.

    The names may also be exact paths from `start`, which holds too much to be searched.
    """
    probes = names[:: max(len(names) // _PROBES, 1)]
    folders = [ImageFolder(folder) for folder in dict.fromkeys(candidates) if folder.is_dir()]
    return _holding_most([*folders, ImageFolder(start)], probes, ImageFolder.has_exactly) or _holding_most(
        folders, probes, ImageFolder.named
    )


def _refuse_two_folders(labels: Path, names: Sequence[str]) -> None:
    """Neither of the two plainest places for the images goes before the other."""
    here = ImageFolder(labels.parent)
    inner = ImageFolder(labels.parent / "images")
    if all(here.has_exactly(name) and inner.has_exactly(name) for name in names):
        first = here.exact(names[0])
        second = inner.exact(names[0])
        if not filecmp.cmp(first, second, shallow=False):
            raise DaodError(
                f"{labels}: {names[0]} could be {first} or {second}; write {labels}::IMAGE_FOLDER"
            )


def _leads_outside(folder: ImageFolder, name: str) -> bool:
    if ".." not in name and not name.startswith(("/", "\\")):
        return False
    path = Path(os.path.normpath(Path(folder.exact(name)).absolute()))
    return not path.is_relative_to(os.path.normpath(folder.root.absolute()))


def match_all(
    source: Path, names: Sequence[str], folder: ImageFolder, stay_inside: bool = False
) -> tuple[list[str], list[Problem]]:
    """A path for each name. One that does not exist is reported when the images are checked.

    With `stay_inside`, a name that leads to an existing file elsewhere is looked for in the folder too.
    """
    fits = []
    loose = []
    for number, name in enumerate(names):
        if folder.has_exactly(name) and not (stay_inside and _leads_outside(folder, name) and folder.files):
            fits.append([folder.exact(name)])
        else:
            fits.append(folder.named(name))
            loose.append(number)
    files = [found[0] if len(found) == 1 else "" for found in fits]
    if not loose:
        return files, []

    owners = {file: name for name, file in zip(names, files, strict=True) if file}
    rivals = {file: name for name, file in zip(names[::-1], files[::-1], strict=True) if file}
    unclaimed: dict[int, list[str]] = {}  # by the list that the namesakes share
    matches = []
    problems = []
    for number in loose:
        name = names[number]
        found = fits[number]
        if len(found) > 1:
            if id(found) not in unclaimed:
                unclaimed[id(found)] = [file for file in found if file not in owners]
            rest = unclaimed[id(found)]
            if len(rest) == 1 and folder.may_be_at_top(rest[0], name):
                found = rest
        if len(found) == 1:
            files[number] = found[0]
            others = {owners.setdefault(found[0], name), rivals.get(found[0], name)} - {name}
            if others:
                problems.append(Problem(str(source), f"both {name} and {min(others)} fit {found[0]}"))
            else:
                matches.append((name, found[0]))
            continue
        files[number] = folder.exact(name.lstrip("/\\").replace("..", "_") if stay_inside else name)
        if found:
            message = f"several images fit {name}: {some_of(found)}; write {source}::IMAGE_FOLDER"
            problems.append(Problem(str(source), message))
    return files, problems + loose_match_problems(source, matches)


def locate_all(builder: DatasetBuilder, labels: Path, names: Sequence[str], root: Path | None) -> list[str]:
    """A path for each name in a label file: under `root`, or else in the usual folder that holds most."""
    above = labels.absolute().parent.parent
    folder = ImageFolder(root) if root else folder_with(names, _usual_folders(labels), above)
    if folder is None:
        if names:
            builder.report(
                labels, f"cannot find its images, such as {names[0]}; write {labels}::IMAGE_FOLDER"
            )
        folder = ImageFolder(labels.with_suffix(""))
    elif not root and folder.root == labels.parent:
        _refuse_two_folders(labels, names)
    files, problems = match_all(labels, names, folder, stay_inside=root is not None)
    builder.problems += problems
    return files
