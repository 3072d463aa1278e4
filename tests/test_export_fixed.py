"""`daod export --size`: fixed shapes, and only what TensorRT's ONNX parser takes."""

import importlib

import numpy as np
import onnx
import pytest
from helpers import ROOT, TINY, tiny_dense
from PIL import Image
from test_export import SNIPPETS, needs_openvino

import daod
from daod.cli import main
from daod.config import as_overrides
from daod.data.images import read_image
from daod.inference.onnx_file import OnnxDetector
from daod.inference.onnx_graph import detection_graph
from daod.methods import build_detector

SIZE = (96, 128)  # twice the tiny models' size, so the graph must shrink it
PREPARING = next(snippet for snippet in SNIPPETS if "fixed.onnx" in snippet)
# Of the operators that TensorRT 10's parser supports (onnx-tensorrt, docs/operators.md), those of use here.
TENSORRT_OPERATORS = {
    *("Abs", "Add", "And", "ArgMax", "ArgMin", "BatchNormalization", "Cast", "CastLike", "Ceil", "Clip"),
    *("Concat", "Constant", "ConstantOfShape", "Conv", "ConvTranspose", "Cos", "Div", "Equal", "Erf", "Exp"),
    *("Expand", "Flatten", "Floor", "Gather", "GatherElements", "GatherND", "Gemm", "Greater"),
    *("GreaterOrEqual", "GridSample", "Identity", "InstanceNormalization", "IsInf", "IsNaN"),
    *("LayerNormalization", "Less", "LessOrEqual", "Log", "MatMul", "Max", "MaxPool", "Min", "Mod", "Mul"),
    *("Neg", "NonMaxSuppression", "NonZero", "Not", "Or", "Pad", "Pow", "Range", "Reciprocal", "ReduceMax"),
    *("ReduceMean", "ReduceMin", "ReduceSum", "Relu", "Reshape", "Resize", "RoiAlign", "Shape", "Sigmoid"),
    *("Sign", "Sin", "Slice", "Softmax", "Split", "Sqrt", "Squeeze", "Sub", "Tile", "TopK", "Transpose"),
    *("Unsqueeze", "Where"),
}
TENSORRT_TYPES = {getattr(onnx.TensorProto, name) for name in ("FLOAT", "INT32", "INT64", "BOOL")}


def assert_fits_tensorrt(model):
    onnx.checker.check_model(model)
    graph = onnx.shape_inference.infer_shapes(model).graph
    assert {node.op_type for node in graph.node} - TENSORRT_OPERATORS == set()
    assert {node.domain for node in graph.node} == {""}
    assert not [part for node in graph.node for part in node.attribute if part.name == "antialias" and part.i]
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    assert types | {constant.data_type for constant in graph.initializer} <= TENSORRT_TYPES
    shapes = {
        value.name: [side.dim_value for side in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.output)
    }
    assert shapes == {"image": [1, 3, *SIZE], "boxes": [6, 4], "scores": [6], "classes": [6]}


@pytest.fixture(scope="module")
def fixed(model_file, datasets, tmp_path_factory):
    """The file, an image of its size, and the Predictor that it must repeat."""
    images = datasets["DATASETS.TEST"][0].removesuffix(".json")
    noise = np.random.default_rng(0).integers(20, size=(*SIZE, 3), dtype=np.uint8)
    image = np.asarray(Image.open(f"{images}/0.png").resize(SIZE[::-1])).clip(20) - noise
    threshold = float(daod.Predictor(model_file, 0)(image).scores[3:5].mean())
    file = tmp_path_factory.mktemp("fixed") / "fixed.onnx"
    flags = ["--output", file, "--threshold", threshold, "--size", *SIZE, "--check", images]
    main(["export", *map(str, [model_file, *flags])])
    return file, image, daod.Predictor(model_file, threshold)


def test_each_detector_fits_tensorrt(fixed):
    assert_fits_tensorrt(onnx.load(fixed[0]))


@pytest.mark.parametrize("kind", ["student", "DINOv2 with registers"])
def test_other_backbones_fit_tensorrt(kind):
    if kind == "student":
        settings = TINY | {"MODEL.RESNETS.NORM": "BN", "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3"]}
        cfg = daod.load_config(ROOT / "configs/quick/distill.yaml", as_overrides(settings))
    else:
        cfg = tiny_dense({"MODEL.DINO.REGISTERS": 4, "MODEL.DINO.DEPTH": 1})
    assert_fits_tensorrt(detection_graph(cfg, build_detector(cfg), 0.5, SIZE))


def documented(file, image):
    variables = {"image": image}
    exec(PREPARING.replace("fixed.onnx", str(file)), variables)
    return variables["boxes"], variables["scores"], variables["classes"]


def in_openvino(file, image):
    model = importlib.import_module("openvino").compile_model(
        file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    boxes, scores, classes = model(image.transpose(2, 0, 1)[None].astype(np.float32)).to_tuple()
    unused = classes == -1
    assert not boxes[unused].any() and not scores[unused].any()
    return boxes[~unused], scores[~unused], classes[~unused]


@pytest.mark.parametrize("run", [documented, pytest.param(in_openvino, marks=needs_openvino)])
def test_the_file_repeats_pytorch(fixed, run):
    file, image, predictor = fixed
    boxes, scores, classes = run(file, image)
    own = predictor(image)
    assert len(boxes) == 4 and classes.tolist() == own.classes.tolist()
    assert scores == pytest.approx(own.scores, abs=5e-3)
    assert boxes.ravel() == pytest.approx(own.boxes.ravel(), abs=0.5)


def test_eval_fits_images_of_other_sizes_as_the_docs_do(fixed, datasets):
    file, _, _ = fixed
    (labels,) = datasets["DATASETS.TEST"]
    upright = read_image(labels.replace(".json", "/1.png"))
    model = onnx.load(file)
    threshold = fixed[2].threshold
    boxes, _, _ = documented(file, upright)
    boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]  # not those in the padding
    assert OnnxDetector(model, threshold)(upright)[0] == pytest.approx(boxes, abs=1e-3)
    assert daod.evaluate(file, labels).protocol["fixed input"] == "each image is fitted into 128×96"
