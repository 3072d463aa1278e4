import itertools
import json
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from pycocotools.coco import COCO

import daod
from daod.cli import main
from daod.data import open_dataset
from daod.inference import output as output_module
from daod.inference.predict import predict as predict_in_python
from daod.inference.predict import predict_files


@pytest.fixture
def photos(datasets, tmp_path):
    return Path(shutil.copytree(datasets["DATASETS.TEST"][0].removesuffix(".json"), tmp_path / "photos"))


def predict(model, *arguments, output):
    main(["predict", str(model), *map(str, arguments), "--output", str(output), "--threshold", "0"])
    return json.loads((output / "predictions.json").read_text())


def contents(folder):
    files = (file for file in folder.rglob("[!.]*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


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
    assert len(written["annotations"]) == 2
    assert list(contents(tmp_path / "out")) == ["predictions.json"]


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


def test_every_nth_frame_keeps_its_number_and_its_time(model_file, tmp_path):
    write_video(tmp_path / "a.mkv", 8)
    written = predict(model_file, tmp_path / "a.mkv", "--every", 3, output=tmp_path / "out")
    assert [image["file_name"] for image in written["images"]] == [f"frame_00000{n}.jpg" for n in (0, 3, 6)]
    with av.open(str(tmp_path / "out/pictures/a.mkv.mp4")) as drawn:
        assert [frame.time for frame in drawn.decode(video=0)] == pytest.approx([0, 0.3, 0.6])


def test_very_large_images_are_in_memory_one_at_a_time(predictor, tmp_path, monkeypatch):
    for module in ("predict", "predictor", "threads"):
        monkeypatch.setattr(f"daod.inference.{module}.PIXELS_IN_HAND", 500_000)
    peaks = []
    for count in (1, 6):
        for number in range(count):
            Image.new("RGB", (1000, 1000)).save(tmp_path / f"{number}.jpg")
        tracemalloc.start()
        predict_files(predictor, list(tmp_path.glob("*.jpg")), tmp_path / "out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1_000_000


def test_python_gets_a_summary_a_plot_and_daod_errors(model_file, predictor, photos, tmp_path):
    (photos / "2.png").write_bytes(b"not an image")
    for _ in range(2):
        summary = predict_in_python(model_file, str(photos), tmp_path / "out", threshold=0)
        assert (summary.images, summary.boxes, len(summary.problems)) == (5, 30, 1)
    assert len(open_dataset(str(summary.predictions))) == 5
    for inputs, output, options in (
        (photos / "2.png", "out", {}),
        ([], "out", {}),
        (photos, "out", {"every": 0}),
        (photos, "out", {"tile_size": 3}),
        (photos, "photos/0.png", {}),
    ):
        with pytest.raises(daod.DaodError):
            predict_in_python(model_file, inputs, tmp_path / output, **options)

    pixels = np.array(Image.open(photos / "0.png"))
    from_pixels, from_file = predictor(pixels), predictor(photos / "0.png")
    x0, y0, _, y1 = from_file.boxes[0]
    on_the_box = int((y0 + y1) / 2), int(x0) + 1
    assert (np.asarray(from_file.plot())[on_the_box] != pixels[on_the_box]).any()
    pixels[:] = 0
    assert from_pixels.plot() == from_file.plot()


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
    (photos / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    message = failure(capsys, model_file, photos, "--output", tmp_path / "out")
    assert all(part in message for part in ("3 file(s)", "2.png", "clip.mp4", "phone.HEIC"))
    assert len(json.loads((tmp_path / "out/predictions.json").read_text())["images"]) == 5


def test_results_inside_the_input_are_no_input_and_overwrite_none(model_file, photos, capsys):
    Image.open(photos / "0.png").save(photos / "0.png.jpg")
    for _ in range(2):
        assert len(predict(model_file, photos, output=photos)["images"]) == 7
    assert len(contents(photos / "pictures")) == 7
    assert "written over" in failure(capsys, model_file, photos / "pictures", "--output", photos)
    write_video(photos / "drive.mkv", 2)
    for name in ("first", "second"):  # another prediction's pictures, frames and video are no input either
        assert len(predict(model_file, photos, output=photos / name)["images"]) == 9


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


@pytest.fixture(scope="module")
def predictor(model_file):
    return daod.Predictor(model_file, threshold=0)


def test_a_pil_image_is_turned_by_its_exif_tag(predictor, photos, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(photos / "0.png").rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    upright = predictor(photos / "0.png")
    for image in (tmp_path / "turned.png", Image.open(tmp_path / "turned.png")):
        np.testing.assert_array_equal(predictor(image).boxes, upright.boxes)


def test_a_stream_may_reuse_its_buffer(predictor, photos):
    images = [np.array(Image.open(photos / f"{number}.png")) for number in (0, 2, 4)]
    buffer = np.empty_like(images[0])

    def camera():
        for image in images:
            buffer[:] = image
            yield buffer

    for found, image in zip(predictor.stream(camera()), images, strict=True):
        assert found.scores == pytest.approx(predictor(image).scores, abs=1e-5)


def test_the_threshold_lowers_the_detectors_own_and_the_saved_limit_holds(model_file, photos, tmp_path):
    content = torch.load(model_file)
    config = yaml.safe_load(content["config"])
    config["MODEL"]["ROI_HEADS"]["SCORE_THRESH_TEST"] = 0.9
    config["TEST"]["DETECTIONS_PER_IMAGE"] = 9
    torch.save(content | {"config": yaml.safe_dump(config)}, tmp_path / "strict.pth")
    assert len(daod.Predictor(tmp_path / "strict.pth", threshold=0.001)(photos / "0.png").boxes) == 9


def test_odd_images_cost_no_other_result(predictor, photos, tmp_path):
    photo = Image.open(photos / "0.png")
    folder = tmp_path / "odd"
    folder.mkdir()
    for name in ("scan.jp2", "still.gif", "short.jpg", "n" * 251 + ".png"):
        photo.save(folder / name)
    (folder / "short.jpg").write_bytes((folder / "short.jpg").read_bytes()[:-2])
    photo.resize((2000, 2)).save(folder / "strip.png")
    summary = predict_files(predictor, [folder], tmp_path / "out")
    assert (summary.images, summary.boxes) == (5, 4 * 6)  # none in the strip
    assert summary.notes == [f"{folder / 'short.jpg'}: the JPEG lacks its end marker"]
    assert len(summary.problems) == 1 and "its picture cannot be written" in summary.problems[0]


def test_a_cut_video_keeps_its_frames_and_fails(model_file, tmp_path, capsys):
    write_video(tmp_path / "a.mkv", 60)
    whole = (tmp_path / "a.mkv").read_bytes()
    (tmp_path / "a.mkv").write_bytes(whole[: len(whole) // 2])
    assert "cut short" in failure(capsys, model_file, tmp_path / "a.mkv", "--output", tmp_path / "out")
    assert 10 < len(open_dataset(str(tmp_path / "out/predictions.json"))) < 60


@pytest.mark.parametrize(
    "name",
    ["predictions.json", "pictures/0.png.jpg", "pictures/mine.jpg", "frames/a.mkv/frame_000000.txt"],
)
def test_the_users_work_is_not_written_over(predictor, photos, tmp_path, name):
    output, inputs = tmp_path / "out", [photos / "0.png", photos / "a.mkv"]
    write_video(photos / "a.mkv", 1)
    predict_files(predictor, inputs, output)
    file = output / name
    file.write_bytes(file.read_bytes().replace(b"1", b"2") if file.exists() else b"mine")
    before = contents(output)
    for draw in (True, False):
        with pytest.raises(daod.DaodError, match=f"{name} would be written over"):
            predict_files(predictor, inputs, output, draw)
    assert contents(output) == before


def test_a_correction_during_the_prediction_is_kept(predictor, photos, tmp_path, monkeypatch):
    corrected = tmp_path / "out/predictions.json"
    monkeypatch.setattr(output_module, "_write_manifests", lambda _: corrected.write_text("{}"))
    with pytest.raises(daod.DaodError, match="written over"):
        predict_files(predictor, [photos], tmp_path / "out")
    assert corrected.read_text() == "{}"


def test_a_rerun_leaves_nothing_of_the_earlier_one(predictor, tmp_path):
    for name, frames in (("long.mkv", 3), ("short.mkv", 1)):
        write_video(tmp_path / name, frames)
    predict_files(predictor, [tmp_path / "long.mkv"], tmp_path / "out")
    copy = Path(shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copy))
    (copy / "pictures/.DS_Store").touch()
    predict_files(predictor, [tmp_path / "short.mkv"], copy)
    expected = {"predictions.json", "pictures/short.mkv.mp4", "frames/short.mkv/frame_000000.jpg"}
    assert set(contents(copy)) == expected
    predict_files(predictor, [tmp_path / "long.mkv"], copy, draw=False)
    assert set(contents(copy)) == {"predictions.json"}


def test_an_interrupted_prediction_changes_nothing(predictor, photos, tmp_path, monkeypatch):
    output, stream = tmp_path / "out", predictor.stream
    predict_files(predictor, [photos / "0.png"], output)
    before = contents(output)

    def interrupted(images):
        yield from itertools.islice(stream(images), 3)
        shutil.copytree(output, tmp_path / "killed")  # what a kill at this moment leaves
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(predictor, "stream", interrupted)
        predict_files(predictor, [photos], output)
    assert contents(output) == before
    for folder in (output, tmp_path / "killed"):
        assert predict_files(predictor, [photos], folder).images == 6
        assert len(contents(folder)) == 7


def test_two_predictions_cannot_share_a_folder(predictor, photos, tmp_path):
    with output_module.staged(tmp_path / "out", ()) as staging, ThreadPoolExecutor(1) as pool:
        with pytest.raises(daod.DaodError, match="is writing to"):
            pool.submit(predict_files, predictor, [photos], tmp_path / "out").result()
        assert staging.exists()
