import importlib.util
import json
import pickle
import re
import subprocess
import sys

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from detectron2.data.transforms import ResizeShortestEdge
from helpers import ROOT
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

import daod
from daod.cli import main
from daod.data.images import read_image
from daod.inference import export
from daod.inference.onnx_input import input_graph
from daod.inference.onnx_rewrites import avoid_constant_numerators

SNIPPETS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)
READING, ONNX_RUNTIME, OPENVINO = (
    next(snippet for snippet in SNIPPETS if word in snippet) for word in ("cv2", "onnxruntime", "openvino")
)
OPENVINO_DEFAULTS = (
    'import openvino\nboxes, scores, classes = openvino.compile_model("model.onnx", "CPU")(image).to_tuple()'
)
# Runs the documented snippets in a process that has no PyTorch, on one file after another.
RUN_ALONE = """
import pickle, sys
found = []
for file in sys.argv[2:]:
    exec(sys.argv[1].replace("photo.jpg", file))
    found.append((boxes, scores, classes))
assert not {"torch", "daod", "detectron2"} & set(sys.modules)
sys.stdout.buffer.write(pickle.dumps(found))
"""
needs_openvino = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="OpenVINO is absent")


@pytest.fixture(scope="module")
def exported(model_file, datasets, tmp_path_factory):
    """A folder with model.onnx, some images, and the Predictor that the file must repeat."""
    folder = tmp_path_factory.mktemp("exported")
    photo = Image.open(datasets["DATASETS.TEST"][0].replace(".json", "/0.png"))
    noise = np.random.default_rng(0).integers(40, size=(517, 333, 3), dtype=np.uint8)
    images = [photo, np.asarray(photo.resize((333, 517))) // 2 + noise]  # noise shows a wrong antialiasing
    images += [photo.resize(size) for size in ((900, 31), (20, 20), (2000, 2))]
    images.append(7000 + 4 * np.asarray(photo.convert("L"), np.uint16))
    files = [folder / f"{number}.png" for number in range(len(images))]
    for file, image in zip(files, images, strict=True):
        Image.fromarray(np.asarray(image)).save(file)
    threshold = float(daod.Predictor(model_file, 0)(photo).scores[3:5].mean())
    main(["export", str(model_file), "--output", str(folder / "model.onnx"), "--threshold", str(threshold)])
    return folder, files, daod.Predictor(model_file, threshold)


def run_alone(snippet, folder, files):
    command = [sys.executable, "-c", RUN_ALONE, READING + snippet, *files]
    return pickle.loads(subprocess.check_output(command, cwd=folder))


@pytest.mark.parametrize(
    "snippet", [ONNX_RUNTIME, pytest.param(OPENVINO, marks=needs_openvino)], ids=["ONNX Runtime", "OpenVINO"]
)
def test_the_file_repeats_pytorch_at_any_size_without_it(exported, snippet):
    folder, files, predictor = exported
    found = run_alone(snippet, folder, files)
    assert len(found[0][0]) == 4
    for (boxes, scores, classes), own in zip(found, predictor.stream(files), strict=True):
        assert classes.tolist() == own.classes.tolist()
        assert scores == pytest.approx(own.scores, abs=5e-3)
        assert boxes.ravel() == pytest.approx(own.boxes.ravel(), abs=0.5)


@needs_openvino
def test_openvinos_default_precision_finds_the_same_objects(exported):
    folder, files, predictor = exported
    boxes, scores, _ = run_alone(OPENVINO_DEFAULTS, folder, files[:1])[0]
    best = predictor(files[0])
    nearest = np.abs(boxes - best.boxes[0]).max(1).argmin()
    assert boxes[nearest] == pytest.approx(best.boxes[0], abs=1)
    assert scores[nearest] == pytest.approx(best.scores[0], abs=0.02)


def test_the_file_names_its_classes_and_no_path(exported):
    path = exported[0] / "model.onnx"
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert json.loads(metadata["classes"]) == ["red", "green", "blue"]
    assert str(ROOT).encode() not in path.read_bytes()


def test_the_snippet_reads_images_as_daod_does(tmp_path):
    photo = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
    thermal = 7000 + 4 * photo[..., 0].astype(np.uint16)
    images = {
        "grey.png": photo[..., 0],
        "thermal.png": thermal,
        "holes.tif": np.where(photo[..., 1] < 50, np.nan, thermal).astype(np.float32),
        "12-bit.png": photo.astype(np.uint16) * 16,
        "16-bit.tif": photo.astype(np.uint16) * 257,
    }
    for name, levels in images.items():
        cv2.imwrite(str(tmp_path / name), levels)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(photo).save(tmp_path / "turned.jpg", exif=exif)
    for file in tmp_path.iterdir():
        variables = {}
        exec(READING.replace("photo.jpg", str(file)), variables)
        assert variables["image"].dtype == np.uint8
        np.testing.assert_allclose(variables["image"], read_image(file), atol=1, err_msg=file.name)


def session_of(graph):
    avoid_constant_numerators(graph)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString())


@given(height=st.integers(4, 300), width=st.integers(4, 300), short_side=st.sampled_from([0, 45, 80]))
@example(height=128, width=256, short_side=80)  # the height is 66.5 before rounding
def test_the_graph_resizes_as_detectron2_does(height, width, short_side):
    image = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    expected = ResizeShortestEdge(short_side, 133).get_transform(image).apply_image(image)
    pixels, sizes, _ = session_of(input_graph(short_side, 133, 32)).run(None, {"image": image})
    new_height, new_width = sizes[0]
    assert pixels.shape[2] % 32 == pixels.shape[3] % 32 == 0
    np.testing.assert_allclose(pixels[0, :, :new_height, :new_width].transpose(1, 2, 0), expected, atol=1)


def test_no_constant_is_left_as_a_numerator_and_no_quotient_changes():
    graph = onnx.parser.parse_graph(
        """g (float[n] x) => (float[n] a, float[n] b) <float three = {3}>
        { nine = Mul(three, three)  a = Div(nine, x)  b = Reciprocal(x) }"""
    )
    x = np.array([7, -0.3, np.inf], np.float32)
    np.testing.assert_array_equal(session_of(graph).run(None, {"x": x}), [9 / x, 1 / x])
    assert not [node for node in graph.node if node.op_type == "Reciprocal" or node.input == ["nine", "x"]]


def test_python_gets_a_result_after_an_earlier_export(exported, model_file, tmp_path):
    folder, _, predictor = exported
    if type(predictor.detector).__name__ != "DenseDetector":
        pytest.skip("tracing is slow, and one detector shows this")
    result = daod.export(model_file, tmp_path / "again.onnx", predictor.threshold)
    assert (result.classes, result.threshold) == (predictor.classes, predictor.threshold)
    assert result.agreement >= 0.9
    assert len(onnx.load(result.path).graph.node) == len(onnx.load(folder / "model.onnx").graph.node)


def test_a_graph_that_misplaces_boxes_is_not_written(exported, model_file, tmp_path, monkeypatch):
    folder, _, _ = exported
    graph = onnx.load(folder / "model.onnx")
    (last,) = (node for node in graph.graph.node if "boxes" in node.output)
    last.output[0] = "true_boxes"
    graph.graph.node.append(onnx.helper.make_node("Add", ["true_boxes", "true_boxes"], ["boxes"]))
    monkeypatch.setattr(export, "detection_graph", lambda *_: graph)
    for check in (None, folder):
        with pytest.raises(daod.DaodError, match="agree on only"):
            export.export(model_file, tmp_path / "model.onnx", check=check)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output": "model.pth"}, r"must end in \.onnx"),
        ({"size": (0, 64)}, "a height and a width"),
        ({"size": 64}, "a height and a width"),
        ({"size": (50_000, 50_000)}, "pixels"),
        ({"check": "absent"}, "absent"),
        ({"check": "broken"}, "no readable images"),
    ],
)
def test_bad_arguments_are_refused_before_the_model_is_read(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/0.png").write_text("no image")
    with pytest.raises(daod.DaodError, match=message):
        daod.export(**{"model": "unread.pth", "output": "model.onnx"} | arguments)


def test_the_file_gets_its_models_ap_despite_its_threshold(exported, model_file, datasets):
    folder, _, predictor = exported
    (labels,) = datasets["DATASETS.TEST"]
    of_model = daod.evaluate(model_file, labels, threshold=predictor.threshold)
    of_file = daod.evaluate(folder / "model.onnx", labels)
    assert len(of_file.mistakes.of_detections) == len(of_model.mistakes.of_detections)
    assert of_file.metrics == pytest.approx(of_model.metrics, abs=0.5)
    assert of_file.threshold == predictor.threshold
    assert of_file.chosen.rates() == pytest.approx(of_model.chosen.rates())
    assert "model.onnx" in daod.evaluate([model_file, folder / "model.onnx"], labels).table()


def test_what_would_give_the_file_a_wrong_score_is_refused(exported, datasets, tmp_path):
    file = exported[0] / "model.onnx"
    (labels,) = datasets["DATASETS.TEST"]
    with pytest.raises(daod.DaodError, match="6 of 6 test images are also in the labelled training data"):
        daod.evaluate(file, *datasets["DATASETS.TRAIN"])
    with pytest.raises(daod.DaodError, match=r"INPUT\.MIN_SIZE_TEST cannot change"):
        daod.evaluate(file, labels, ["INPUT.MIN_SIZE_TEST", 96])
    (tmp_path / "cut.onnx").write_bytes(file.read_bytes()[:5000])
    with pytest.raises(daod.DaodError, match="damaged"):
        daod.evaluate(tmp_path / "cut.onnx", labels)
    onnx.save(onnx.helper.make_model(input_graph(48, 64, 1)), tmp_path / "other.onnx")
    with pytest.raises(daod.DaodError, match="export the model again"):
        daod.evaluate(tmp_path / "other.onnx", labels)
