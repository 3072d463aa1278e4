"""The list of a run's training images and labels, by which a resume notices that they have changed."""

import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..checkpoint.saving import save_atomically
from ..data import Domains
from ..data.fingerprints import digest, label_fingerprints
from ..errors import DaodError, some_of

# The checkpoint holds only a digest of this file: users share models, but perhaps not their file names.
MANIFEST = "training_data.json"


class Entry(NamedTuple):
    """One training image."""

    file: str
    image: int  # fingerprints
    labels: int


Manifest = dict[str, list[Entry]]  # by the name of the stream


def manifest_of(domains: Domains) -> Manifest:
    manifest: Manifest = {}
    for stream, fingerprints in domains.fingerprints.items():
        manifest[stream] = []
        for dataset, images in zip(domains.streams[stream], fingerprints, strict=True):
            manifest[stream] += map(
                Entry, dataset.files, images.tolist(), label_fingerprints(dataset).tolist()
            )
    return manifest


def manifest_digest(manifest: Manifest) -> dict[str, int]:
    """For each stream that has images. It does not depend on their names, their place or their order."""
    return {
        stream: digest(np.array(sorted((entry.image, entry.labels) for entry in entries), "<i8").tobytes())
        for stream, entries in manifest.items()
        if entries
    }


def save_manifest(manifest: Manifest, folder: Path) -> None:
    save_atomically(json.dumps(manifest), folder / MANIFEST)


def require_same_data(manifest: Manifest, saved_digest: dict[str, int], folder: Path) -> None:
    """Refuse to resume the run in `folder` on other images or labels, and name them."""
    now = manifest_digest(manifest)
    streams = [stream for stream in now | saved_digest if now.get(stream) != saved_digest.get(stream)]
    if not streams:
        return
    saved = _read_manifest(folder)
    changes = []
    for stream in streams:
        named = _changes(saved[stream], manifest.get(stream, [])) if stream in saved else []
        changes.append(f"In the {stream}, {'; '.join(named) or 'images or labels differ'}.")
    raise DaodError(
        f"the run in {folder} was trained on other data. {' '.join(changes)} "
        "Restore the data, or choose another output folder"
    )


def _read_manifest(folder: Path) -> Manifest:
    """Empty if the checkpoint was copied without it."""
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return {}
    return {stream: [Entry(*row) for row in rows] for stream, rows in content.items()}


def _without(entries: list[Entry], others: list[Entry]) -> list[Entry]:
    """The entries that have no equal among the others. Each of those counts once, first for its own file."""
    unmatched = list((Counter(entries) - Counter(others)).elements())
    spare = Counter((entry.image, entry.labels) for entry in (Counter(others) - Counter(entries)).elements())
    rest = []
    for entry in unmatched:
        spare[entry.image, entry.labels] -= 1
        if spare[entry.image, entry.labels] < 0:
            rest.append(entry)
    return rest


def _changes(before: list[Entry], now: list[Entry]) -> list[str]:
    gone = _without(before, now)
    new = _without(now, before)
    gone_images = {entry.image for entry in gone}
    gone_names = {Path(entry.file).name for entry in gone}
    new_images = {entry.image for entry in new}
    new_names = {Path(entry.file).name for entry in new}

    files: dict[str, list[str]] = {}
    for entry in new:
        if entry.image in gone_images:
            kind = "the labels changed for"
        elif Path(entry.file).name in gone_names:
            kind = "the content changed of"
        else:
            kind = "added:"
        files.setdefault(kind, []).append(entry.file)
    for entry in gone:
        if entry.image not in new_images and Path(entry.file).name not in new_names:
            files.setdefault("removed:", []).append(entry.file)
    return [f"{kind} {some_of(names, 5)}" for kind, names in files.items()]
