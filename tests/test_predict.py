import json
import shutil
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

import daod
from daod.cli import main
from daod.data import open_dataset
from daod.inference.predict import predict_files


@pytest.fixture
def photos(datasets, tmp_path):
    return Path(shutil.copytree(datasets["DATASETS.TEST"][0].removesuffix(".json"), tmp_path / "photos"))


def predict(model, *arguments, output):
    main(["predict", str(model), *map(str, arguments), "--output", str(output), "--threshold", "0"])
    return json.loads((output / "predictions.json").read_text())


def failure(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["predict", *map(str, arguments)])
    assert stop.value.code == 1
    return capsys.readouterr().err.splitlines()[-1]


def test_the_model_file_alone_gives_the_boxes_that_evaluation_saw(model_file, photos, tmp_path):
    alone = shutil.copy(model_file, tmp_path / "moved.pth")
    written = predict(alone, photos, output=tmp_path / "out")
    seen = json.loads((model_file.parent / "inference/val_teacher_detections.json").read_text())
    assert len(seen) == len(written["annotations"]) == 36
    for ours, theirs in zip(written["annotations"], seen, strict=True):
        assert [*ours["bbox"], ours["score"]] == pytest.approx([*theirs["bbox"], theirs["score"]], abs=0.02)
        assert [1, 3, 90][ours["category_id"] - 1] == theirs["category_id"]
    assert [image["file_name"] for image in written["images"]] == [f"{n}.png" for n in range(6)]
    assert len(COCO(tmp_path / "out/predictions.json").getAnnIds(imgIds=[2])) == 6
    dataset = open_dataset(str(tmp_path / "out/predictions.json"))
    assert dataset.files == sorted(map(str, photos.iterdir())) and len(dataset.boxes) == 36
    assert Image.open(tmp_path / "out/pictures/1.png.jpg").size == (50, 70)


def test_the_python_predictor_takes_paths_arrays_and_pil_images(model_file, photos):
    predictor, path = daod.Predictor(model_file, threshold=0), photos / "0.png"
    first, *others = (
        predictor(path),
        *predictor.stream([Image.open(path), np.asarray(Image.open(path)), str(path)]),
    )
    assert all(np.allclose(other.boxes, first.boxes, atol=1e-3) for other in others)
    assert first.names == [["red", "green", "blue"][index] for index in first.classes]
    strict = daod.Predictor(next(model_file.parent.glob("checkpoint_*")), threshold=first.scores[2:4].mean())
    assert len(strict(path).boxes) == 3
    assert predictor(np.zeros((1, 5000, 3), np.uint8)).boxes.shape[1] == 4
    with pytest.raises(daod.DaodError, match="RGB array"):
        predictor(np.zeros((9, 9, 3)))


def test_overrides_follow_the_inputs(model_file, photos, tmp_path):
    written = predict(
        model_file, photos / "0.png", "TEST.DETECTIONS_PER_IMAGE", 2, "--json-only", output=tmp_path / "out"
    )
    assert len(written["annotations"]) == 2 and [file.name for file in (tmp_path / "out").iterdir()] == [
        "predictions.json"
    ]


def write_video(path, frames, size=(49, 65)):
    with av.open(str(path), "w") as video:
        stream = video.add_stream("ffv1", rate=10, height=size[0], width=size[1], pix_fmt="yuv444p")
        for number in range(frames):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((*size, 3), number % 256, np.uint8))))
        video.mux(stream.encode())


def test_a_video_gives_a_video_and_frames_to_train_on(model_file, tmp_path):
    write_video(tmp_path / "drive.mkv", 7)
    video = (tmp_path / "drive.mkv").rename(tmp_path / "12:30 drive.MKV")
    written = predict(model_file, video, output=tmp_path / "out")
    assert [image["file_name"] for image in written["images"]] == [f"frame_00000{n}.jpg" for n in range(7)]
    assert all(
        Image.open(file).size == (65, 49)
        for file in open_dataset(str(tmp_path / "out/predictions.json")).files
    )
    with av.open(str(tmp_path / "out/pictures/12:30 drive.MKV.mp4")) as drawn:
        assert [frame.pts * frame.time_base for frame in drawn.decode(video=0)] == [
            Fraction(n, 10) for n in range(7)
        ]


def test_memory_is_flat_on_long_input(model_file, tmp_path):
    predictor, peaks = daod.Predictor(model_file), []
    for frames in (40, 200):
        write_video(tmp_path / f"{frames}.mkv", frames, size=(240, 320))
        tracemalloc.start()
        assert predict_files(predictor, [tmp_path / f"{frames}.mkv"], tmp_path / "out").images == frames
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 20 * 240 * 320 * 3


def test_bad_files_are_named_and_cost_no_other_result(model_file, photos, tmp_path, capsys):
    (photos / "2.png").write_bytes(b"not an image")
    (photos / "clip.mp4").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{photos / '0.png'}\n")
    message = failure(capsys, model_file, photos, "--output", tmp_path / "out")
    assert "2 file(s)" in message and "2.png" in message and "clip.mp4" in message
    assert len(json.loads((tmp_path / "out/predictions.json").read_text())["images"]) == 5


def test_results_inside_the_input_are_no_input_and_overwrite_none(model_file, photos, capsys):
    Image.open(photos / "0.png").save(photos / "0.png.jpg")
    for _ in range(2):
        assert len(predict(model_file, photos, output=photos)["images"]) == 7
    assert len(list((photos / "pictures").iterdir())) == 7
    assert "written over" in failure(capsys, model_file, photos / "pictures", "--output", photos)
    (photos / "predictions.json").unlink()  # now the pictures may be the user's own
    assert "written over" in failure(capsys, model_file, photos, "--output", photos)


def test_mistakes_end_in_one_line(model_file, photos, tmp_path, capsys):
    torch.save({"model": {}}, tmp_path / "other.pth")
    (tmp_path / "empty").mkdir()
    for arguments, message in (
        ((tmp_path / "other.pth", photos), "not a daod model"),
        ((photos / "0.png", photos), "damaged"),
        ((model_file, tmp_path / "nowhere"), "no such file"),
        ((model_file, tmp_path / "empty"), "no images or videos"),
        ((model_file, photos, "--threshold", 50), "between 0 and 1"),
        ((model_file, photos, "INPUT.SIZE", 5), "unknown config key"),
    ):
        assert message in failure(capsys, *arguments, "--output", tmp_path / "out")
    assert not (tmp_path / "out").exists()
