"""Videos as a target."""

import os
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import finished
from PIL import Image

from daod import DaodError
from daod.data import frames, open_dataset
from daod.data.images import read_image
from daod.engine.run import build_trainer


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/daod/frames"


def scene(number):
    blots = np.random.default_rng(number).integers(20, 236, (6, 8, 3), np.uint8)
    return np.array(Image.fromarray(blots).resize((128, 96)))


def write_video(path, pictures, key_every=250):
    """At 10 frames a second, with a camera's noise."""
    rng = np.random.default_rng(0)
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as video:
        options = {"g": str(key_every), "sc_threshold": "0", "preset": "veryfast"}
        stream = video.add_stream("h264", rate=10, width=128, height=96, options=options)
        for picture in pictures:
            noisy = (picture + rng.normal(0, 2, picture.shape)).clip(0, 255).astype(np.uint8)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(noisy)))
        video.mux(stream.encode())
    return path


def sample(path):
    return open_dataset(str(path), labels=False)


def scenes_in(dataset, count):
    scenes = np.stack([scene(number) for number in range(count)]).astype(int)
    return [np.abs(scenes - read_image(file)).mean((1, 2, 3)).argmin() for file in dataset.files]


def test_each_scene_is_taken_once_however_long_or_often_it_is_shown(tmp_path):
    shown = [0] * 40 + [1] + [2] * 15 + [0] * 15 + [3, 4]
    assert scenes_in(sample(write_video(tmp_path / "a.mp4", map(scene, shown))), 5) == [0, 1, 2, 3, 4]


def test_a_small_object_before_a_fixed_camera_gives_a_frame_a_second(tmp_path):
    pictures = [scene(0) for _ in range(60)]
    for step, picture in enumerate(pictures[20:]):
        picture[40:56, 2 * step : 2 * step + 8] = 255
    numbers = [int(file[-11:-4]) for file in sample(write_video(tmp_path / "a.mp4", pictures)).files]
    assert numbers[:2] == [0, 20] and len(numbers) == 5 and np.diff(numbers).min() >= 10


@pytest.mark.parametrize("key_every", [250, 4])
def test_a_long_video_gives_a_bounded_sample_from_all_over(tmp_path, monkeypatch, cache, key_every):
    monkeypatch.setattr(frames, "MOST_FRAMES", 12)
    found = scenes_in(sample(write_video(tmp_path / "a.mkv", map(scene, range(100)), key_every)), 100)
    assert 10 <= len(set(found)) == len(list(cache.rglob("*.jpg"))) <= 12 and max(found) > 60
    assert all(number % 4 == 0 for number in found) == (key_every == 4)


def test_a_folder_gives_its_images_and_its_videos_frames_and_names_bad_videos(tmp_path):
    write_video(tmp_path / "target/a.MP4", map(scene, (0, 1)))
    write_video(tmp_path / "target/more/a.mov", map(scene, (2, 3)))
    Image.fromarray(scene(4)).save(tmp_path / "target/photo.png")
    (tmp_path / "target/bad.avi").write_text("no video")
    (tmp_path / "target/empty.mp4").touch()
    for _ in range(2):
        dataset = sample(tmp_path / "target")
        assert sorted(scenes_in(dataset, 5)) == [0, 1, 2, 3, 4]
        problems = [(Path(problem.file).name, problem.fatal) for problem in dataset.problems]
        assert problems == [("bad.avi", False), ("empty.mp4", False)]
    assert sample(tmp_path / "target/bad.avi").problems[0].fatal


def test_a_run_on_a_video_resumes_without_the_cache_but_not_on_another_video(run_config, tmp_path, cache):
    video = write_video(tmp_path / "a.mp4", map(scene, range(4)))
    cfg = run_config({"DATASETS.TARGET": (str(video),), "DATASETS.TEST": (), "SOLVER.MAX_ITER": 1})
    assert len(finished(cfg).domains.target[0]) == 4
    shutil.rmtree(cache)
    assert build_trainer(cfg, resume=True).start_iter == 1
    write_video(video, map(scene, range(1, 5)))
    with pytest.raises(DaodError, match="trained on other data"):
        build_trainer(cfg, resume=True)


def test_a_full_cache_drops_only_frames_that_have_long_been_unused(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_CACHE_BYTES", 0)
    videos = [write_video(tmp_path / f"{number}.mp4", [scene(number)]) for number in range(3)]
    old, recent = (Path(sample(video).files[0]) for video in videos[:2])
    os.utime(old.parent, (0, 0))
    new = Path(sample(videos[2]).files[0])
    assert [file.exists() for file in (old, recent, new)] == [False, True, True]
