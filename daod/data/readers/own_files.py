"""Recognising what daod itself wrote into a folder of the user's data."""

import filecmp
import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ...errors import DaodError
from ..images import opened, read_image
from .files import ends, folder_of, name_of, suffix

DRAWN_MARK = "Drawn by daod"  # the comment in each picture that has boxes drawn on it
PREDICTIONS = "predictions.json"
SUGGESTED = "images"  # the folder for the copies that `suggest` makes
LABEL_STUDIO = "label_studio"  # the folder for its tasks
MANIFEST = ".daod-files"  # the checksums of the files in each folder that `predict` or `suggest` fills
_RUN_FILE = re.compile(
    r"/(pictures/step_\d{7,}\.jpg|report/(before|after|run)(_\d+\.jpg|\.json)|inference/.+\.json"
    r"|metrics\.json|log\.txt)$"
)
_FRAME = re.compile(r"/frames(?=/.+\.\w+/frame_\d{6,}\.jpg$)")
_DRAWING = re.compile(r"/pictures(?=/.+\.(jpg|mp4)$)", re.IGNORECASE)
_SUGGESTION = re.compile(rf"[^/]/{SUGGESTED}(?=/[^/]+$)")
_SHEET_WIDTHS = (404, 808, 1212, 1616)


def is_own_predictions(file: str | Path) -> bool:
    return Path(file).is_file() and b"Model-labelled by daod" in ends(file)


def without_own_files(folder: Path, files: Sequence[str]) -> list[str]:
    """The `files` listed under `folder`, without those of runs, `predict`, `suggest` and `check --sheet`.

    Only paths below `folder` count, so an output's frames or pictures are kept if they are asked for.
    """
    outputs = _Outputs(str(folder), files)
    kept = [file for file in files if not outputs.hold(file)]
    if folder.name == "pictures" and (folder / MANIFEST).exists():
        return kept
    return [file for file in kept if not _is_drawn(file)]


class _Outputs:
    """Tells daod's files by where they lie. A user's files may lie in the same folders."""

    def __init__(self, root: str, files: Sequence[str]) -> None:
        self.start = len(root)
        self.files = files
        self.labelled = {file[:-4] for file in files if suffix(file) in (".txt", ".xml")}
        self.labelled_stems = {name_of(file) for file in self.labelled}
        self.has_manifest = functools.cache(lambda folder: Path(folder, MANIFEST).exists())
        self.drawings: dict[str, set[str]] = {}  # by output folder

    def _outputs(self, pattern: re.Pattern[str], file: str) -> list[str]:
        return [file[: match.start()] for match in pattern.finditer(file, self.start)]

    def hold(self, file: str) -> bool:
        if any(map(_is_run, self._outputs(_RUN_FILE, file))):
            return True
        if any(map(_has_frames, self._outputs(_FRAME, file))):
            return file[:-4] not in self.labelled
        if folder_of(file).endswith(f"/{LABEL_STUDIO}") and self.has_manifest(folder_of(file)):
            return name_of(file) in ("tasks.json", "interface.xml")
        if _SUGGESTION.search(file, self.start) and self.has_manifest(folder_of(file)):
            return Path(file).stem not in self.labelled_stems
        for output in self._outputs(_DRAWING, file):
            if output not in self.drawings:
                self.drawings[output] = self._drawings_in(output)
            if file in self.drawings[output]:
                return True
        return False

    def _drawings_in(self, output: str) -> set[str]:
        """What `predict` put into OUTPUT/pictures without a mark."""
        folder = f"{output}/pictures/"
        files = [file for file in self.files if file.startswith(folder) and suffix(file) in (".jpg", ".mp4")]
        if Path(folder, MANIFEST).exists():
            return {file for file in files if suffix(file) == ".mp4"}
        predictions = Path(output, PREDICTIONS)
        if is_own_predictions(predictions):
            are_its_inputs = re.search(rb'"file_name": "pictures/|/pictures"', ends(predictions))
            return set() if are_its_inputs else set(files)
        # The predictions are gone or were saved anew, so only the originals can tell.
        others = {name_of(file): file for file in self.files if not file.startswith(folder)}
        originals = {file: others.get(name_of(file)) or others.get(name_of(file)[:-4]) for file in files}
        pairs = [(file, original) for file, original in originals.items() if original]
        return {file for file, _ in pairs} if pairs and _look_alike(*pairs[-1]) else set()


def _is_run(folder: str) -> bool:
    return any(Path(folder, name).exists() for name in ("config.yaml", "metrics.json", "report/run.json"))


def _has_frames(folder: str) -> bool:
    return any(Path(folder, name).exists() for name in (PREDICTIONS, "pictures", f"frames/{MANIFEST}"))


def _look_alike(first: str, second: str) -> bool:
    """Whether most pixels differ by no more than JPEG's noise, though the files are not copies."""
    try:
        pixels = read_image(first).astype(np.int16)
        differences = np.abs(pixels - read_image(second, pixels.shape[:2])).max(2)
        return bool(np.median(differences) <= 3) and not filecmp.cmp(first, second, shallow=False)
    except DaodError:
        return False


def _is_drawn(file: str) -> bool:
    if suffix(file) not in (".jpg", ".jpeg", ".png"):
        return False
    try:
        with opened(file) as image:
            return image.info.get("comment") in (DRAWN_MARK, DRAWN_MARK.encode()) or _is_sheet(image)
    except DaodError:  # the check of the images reports it
        return False


def _is_sheet(image: Image.Image) -> bool:
    """A contact sheet without the mark: panels 404 pixels apart, in white frames, under their names."""
    if image.width not in _SHEET_WIDTHS or image.height < 20:
        return False
    grey = np.asarray(image.convert("L"))
    frames = (grey[:2], grey[-1], grey[:, 0::404], grey[:, 403::404])
    return all(frame.mean() > 245 for frame in frames) and grey[4:16, 4:14].min() < 128
