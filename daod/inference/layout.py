"""Which files a prediction reads, and what its results are called."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..data.readers.files import VIDEO_SUFFIXES, suffix
from ..data.readers.folder import list_pictures
from ..errors import DaodError
from .output import FRAMES, PICTURES


class Layout:
    """A prediction's `images` and `videos`, and the paths of their results within the output folder.

    Args:
        inputs: files, and folders to search. What daod wrote into those folders is left out.
        output: the output folder.
    """

    def __init__(self, inputs: Sequence[Path], output: Path) -> None:
        self.output = output.expanduser().resolve()
        # Not resolved, so that a link keeps its name.
        paths = [Path(os.path.normpath(path.expanduser().absolute())) for path in inputs]
        self._files = dict.fromkeys(file for path in paths for file in self._files_in(path))
        self._root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
        self.videos = [file for file in self._files if suffix(file.name) in VIDEO_SUFFIXES]
        self.images = [file for file in self._files if suffix(file.name) not in VIDEO_SUFFIXES]

        folders = [self.output / self.frame(video, 0).parent for video in self.videos]
        if self.images:
            folders.append(self._root)
        self.image_folder = Path(os.path.commonpath(folders))  # the JSON's file names start here

    def _files_in(self, path: Path) -> list[Path]:
        if not path.exists():
            raise DaodError(f"{path}: no such file or folder")
        if any(path.resolve().is_relative_to(self.output / name) for name in (PICTURES, FRAMES)):
            raise DaodError(f"{path} would be written over: choose another --output")
        if not path.is_dir():
            return [path]
        files = list_pictures(path, VIDEO_SUFFIXES)
        if not files:
            raise DaodError(f"{path}: no images or videos found")
        return [Path(file) for file in files]

    def frame(self, video: Path, number: int) -> Path:
        """Where a video's plain frame goes. It is named as CVAT names it."""
        return FRAMES / video.relative_to(self._root) / f"frame_{number:06d}.jpg"

    def picture(self, file: Path, ending: str) -> Path:
        """Where a file goes with its boxes drawn. Its ending stays, so a.png and a.jpg get a picture each."""
        drawn = file
        if file.suffix.lower() != ending:
            drawn = file.with_name(file.name + ending)
            while drawn in self._files:
                drawn = drawn.with_name(drawn.name + ending)
        return PICTURES / drawn.relative_to(self._root)

    def name_in_json(self, file: Path) -> str:
        """For an input image, or a path that `frame` gave."""
        absolute = file if file.is_absolute() else self.output / file
        return absolute.relative_to(self.image_folder).as_posix()
