"""Which files a prediction reads, and where its results go."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..data.readers.files import IMAGE_SUFFIXES, list_files, suffix
from ..errors import DaodError
from .video import VIDEO_SUFFIXES


class Layout:
    def __init__(self, inputs: Sequence[Path], output: Path) -> None:
        """Earlier results in `output` are no input, and nothing else there is written over."""
        self.json, self._pictures, self._frames = (
            output.resolve() / name for name in ("predictions.json", "pictures", "frames")
        )
        self._own = [folder for folder in (self._pictures, self._frames) if folder.exists()]
        if self._own and not self.json.exists():
            raise DaodError(f"{self._own[0]} would be written over: choose another --output")
        # Not resolved, so that a link keeps its name.
        paths = [Path(os.path.normpath(path.expanduser().absolute())) for path in inputs]
        self._files = dict.fromkeys(file for path in paths for file in self._files_in(path))
        self._root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
        self.videos = [file for file in self._files if suffix(file.name) in VIDEO_SUFFIXES]
        self.images = [file for file in self._files if suffix(file.name) not in VIDEO_SUFFIXES]
        folders = [self._root] * bool(self.images) + [self.frame(video, 0).parent for video in self.videos]
        self.image_folder = Path(os.path.commonpath(folders))  # the JSON's file names start here

    def _is_own(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(folder) for folder in self._own)

    def _files_in(self, path: Path) -> list[Path]:
        if not path.exists():
            raise DaodError(f"{path}: no such file or folder")
        if self._is_own(path):
            raise DaodError(f"{path} would be written over: choose another --output")
        found = map(Path, list_files(path, IMAGE_SUFFIXES | VIDEO_SUFFIXES)) if path.is_dir() else [path]
        if not (files := [file for file in found if not self._is_own(file)]):
            raise DaodError(f"{path}: no images or videos found")
        return files

    def frame(self, video: Path, number: int) -> Path:
        """Named as CVAT names a video's frames."""
        return self._frames / video.relative_to(self._root) / f"frame_{number:06d}.jpg"

    def picture(self, file: Path, ending: str) -> Path:
        """The old ending stays, so that a.png and a.jpg get a picture each."""
        named = file
        while named.suffix.lower() != ending or (named != file and named in self._files):
            named = named.with_name(named.name + ending)
        return self._pictures / named.relative_to(self._root)
