"""The time from one image in memory to its boxes on a CPU, in each runtime that a model ships in."""

import argparse
import importlib.util
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultPredictor

import daod
from daod.checkpoint.saving import model_content, save_model
from daod.inference.onnx_check import patterns
from daod.inference.onnx_file import GraphInput, OnnxDetector
from daod.inference.onnx_graph import detection_graph
from daod.methods import build_detector
from daod.modeling.rcnn import stock_names

from .timing import median_ms
from .workloads import CLASSES, as_if_trained, shipped_config

HEADERS = ["model", "runtime", "ms"]
_CPU = torch.device("cpu")
_UNRESIZED = {"INPUT.MIN_SIZE_TEST": 360}
# Each model's config, and the keys that it is timed with.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("quick/default", {}),
    "student": ("quick/distill", {}),
    "faster-rcnn": ("base/faster_rcnn", _UNRESIZED),
    "faster-rcnn-800": ("base/faster_rcnn", {}),
    "deformable-detr": ("base/deformable_detr", _UNRESIZED),
}
Runtime = tuple[str, Callable[[np.ndarray], object]]


def _save_untrained(cfg: CfgNode, path: Path) -> None:
    torch.manual_seed(0)
    detector = build_detector(cfg)
    as_if_trained(detector)
    classes = [f"class {number}" for number in range(CLASSES)]
    save_model(cfg, model_content(detector, classes, "teacher"), path)


def _stock_predictor(cfg: CfgNode, model: Path) -> DefaultPredictor:
    cfg = stock_names(cfg)
    cfg.MODEL.WEIGHTS = str(model)
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 0.5  # as in `Predictor`
    return DefaultPredictor(cfg)


def _run_compiled(model: Callable[[Any], object], graph_input: GraphInput, image: np.ndarray) -> object:
    return model(graph_input.feed(image))


def _exported(predictor: daod.Predictor, size: tuple[int, int], folder: Path) -> Iterator[Runtime]:
    graph = detection_graph(predictor.cfg, predictor.detector, predictor.threshold, size)
    in_onnx_runtime = OnnxDetector(graph, predictor.threshold)
    yield "ONNX Runtime, fp32", in_onnx_runtime
    if not importlib.util.find_spec("openvino"):
        return
    onnx.save(graph, folder / "model.onnx")
    openvino = importlib.import_module("openvino")
    for name, hint in (("fp32", "f32"), ("bf16", "bf16")):
        settings = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": torch.get_num_threads()}
        model = openvino.compile_model(folder / "model.onnx", "CPU", settings)
        yield f"OpenVINO, {name}", partial(_run_compiled, model, in_onnx_runtime.input)


def _runtimes(cfg: CfgNode, size: tuple[int, int], folder: Path, peers: bool) -> Iterator[Runtime]:
    model = folder / "model.pth"
    _save_untrained(cfg, model)
    if peers and cfg.MODEL.META_ARCHITECTURE == "PaddedRCNN":
        yield "DefaultPredictor, fp32", _stock_predictor(cfg, model)
    for name, is_mixed in (("bf16", True), ("fp32", False)):
        predictor = daod.Predictor(model, overrides=["MODEL.DEVICE", "cpu", "TEST.CPU_AMP", is_mixed])
        yield f"Predictor, {name}", predictor
    if peers:
        yield from _exported(predictor, size, folder)


def run(args: argparse.Namespace) -> Iterator[list[Any]]:
    """A row of `HEADERS` for each model and runtime. On a CPU without bf16, its rows are fp32 too."""
    image = next(patterns())  # 640×360
    for name in args.models:
        config, settings = MODELS[name]
        cfg = shipped_config(config, _CPU, settings | args.overrides)
        with tempfile.TemporaryDirectory() as folder:
            for runtime, detect in _runtimes(cfg, (image.shape[0], image.shape[1]), Path(folder), args.peers):
                yield [name, runtime, median_ms(partial(detect, image), _CPU, args.repeats, warm_up=2)]
