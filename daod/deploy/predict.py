"""Prediction on files: images, folders and videos."""

import contextlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from ..data.images import read_image
from ..data.readers.files import IMAGE_SUFFIXES, list_files, suffix
from ..errors import DaodError
from ..evaluation.pictures import annotate, save_picture
from .coco_writer import CocoWriter
from .predictor import Detections, Predictor, in_threads
from .video import VIDEO_SUFFIXES, VideoWriter, count_frames, read_frames

_PICTURES, _FRAMES = "pictures", "frames"


@dataclass
class Summary:
    images: int = 0
    boxes: int = 0
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Frame:
    file: Path  # an image, or where a video's frame is kept
    pixels: np.ndarray
    time: float | None = None  # in a video


def _list_inputs(inputs: Sequence[Path], output: Path) -> tuple[list[Path], Path]:
    """The files, and the folder that holds them all. Earlier results in `output` are no input."""
    own = [(output / name).resolve() for name in (_PICTURES, _FRAMES)]
    files, folders = [], []
    for path in (Path(os.path.abspath(path.expanduser())) for path in inputs):  # noqa: PTH100 - links keep their names
        if not path.exists():
            raise DaodError(f"{path}: no such file or folder")
        if any(map(path.resolve().is_relative_to, own)):
            raise DaodError(f"{path} would be written over: choose another --output")
        found = [*map(Path, list_files(path, IMAGE_SUFFIXES | VIDEO_SUFFIXES))] if path.is_dir() else [path]
        if any(folder.is_relative_to(path.resolve()) and folder.exists() for folder in own):
            found = [file for file in found if not any(map(file.resolve().is_relative_to, own))]
        if not found:
            raise DaodError(f"{path}: no images or videos found")
        files += found
        folders.append(path if path.is_dir() else path.parent)
    return list(dict.fromkeys(files)), Path(os.path.commonpath(folders))


class _Job:
    def __init__(self, predictor: Predictor, inputs: Sequence[Path], output: Path, draw: bool) -> None:
        self.predictor, self.output, self.draw, self.summary = predictor, output.absolute(), draw, Summary()
        files, self.root = _list_inputs(inputs, output)
        self.images, self.videos = (
            [f for f in files if (suffix(f.name) in VIDEO_SUFFIXES) == side] for side in (False, True)
        )
        self.taken: set[Path] = set(files)
        folders = [self.root] * bool(self.images) + [self._frames_folder(video) for video in self.videos]
        self.named_from = Path(os.path.commonpath(folders))

    def _frames_folder(self, video: Path) -> Path:
        return self.output / _FRAMES / video.relative_to(self.root)

    def _picture(self, file: Path, ending: str) -> Path:
        """The old ending stays, so that a.png and a.jpg get a picture each."""
        name = file.relative_to(self.root)
        while name.suffix.lower() != ending or (
            name != file.relative_to(self.root) and self.root / name in self.taken
        ):
            name = name.with_name(name.name + ending)
        return self.output / _PICTURES / name

    def _read(self, file: Path) -> _Frame | None:
        try:
            return _Frame(file, read_image(str(file)))
        except DaodError as error:
            self.summary.problems.append(str(error))
            return None

    def _frames_of(self, video: Path) -> Iterator[_Frame]:
        try:
            for number, (pixels, time) in enumerate(read_frames(video)):
                yield _Frame(self._frames_folder(video) / f"frame_{number:06d}.jpg", pixels, time)
        except DaodError as error:
            self.summary.problems.append(str(error))

    def _drawn(self, result: tuple[_Frame, Detections]) -> tuple[_Frame, Detections, Image.Image | None]:
        frame, found = result
        if not self.draw:
            return frame, found, None
        picture = Image.fromarray(frame.pixels)
        if frame.time is not None:
            save_picture(picture, frame.file)
        texts = [f"{name} {score:.2f}" for name, score in zip(found.names, found.scores, strict=True)]
        annotate(picture, found.boxes, found.classes.tolist(), texts)
        if frame.time is None:
            save_picture(picture, self._picture(frame.file, ".jpg"))
        return frame, found, picture

    def _process(
        self, frames: Iterable[_Frame], coco: CocoWriter, bar: tqdm, video: VideoWriter | None = None
    ) -> None:
        waiting: deque[_Frame] = deque()

        def pixels() -> Iterator[np.ndarray]:
            for frame in frames:
                waiting.append(frame)
                yield frame.pixels

        results = ((waiting.popleft(), found) for found in self.predictor.stream(pixels()))
        for frame, found, picture in in_threads(self._drawn, results):
            coco.add(
                frame.file.relative_to(self.named_from).as_posix(),
                frame.pixels.shape[0],
                frame.pixels.shape[1],
                found,
            )
            if video and picture:
                video.add(np.asarray(picture), frame.time or 0.0)
            bar.update()

    def run(self) -> Summary:
        self.output.mkdir(parents=True, exist_ok=True)
        coco = CocoWriter(self.output / "predictions.json", self.predictor.classes, self.named_from)
        total = len(self.images) + sum(map(count_frames, self.videos))
        with contextlib.closing(coco), tqdm(total=total, unit="image", mininterval=1) as bar:
            self._process(filter(None, in_threads(self._read, self.images)), coco, bar)
            for file in self.videos:
                with contextlib.closing(VideoWriter(self._picture(file, ".mp4"))) as video:
                    self._process(self._frames_of(file), coco, bar, video)
        self.summary.images, self.summary.boxes = coco.images, coco.boxes
        return self.summary


def predict_files(predictor: Predictor, inputs: Sequence[Path], output: Path, draw: bool = True) -> Summary:
    """A file that cannot be read is listed among the problems, and the others are still done."""
    return _Job(predictor, inputs, output, draw).run()
