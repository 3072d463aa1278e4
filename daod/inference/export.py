"""ONNX that needs nothing but a runtime: resizing, the network, NMS and rescaling are all in the graph."""

import contextlib
import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxscript import FLOAT, opset18, optimizer
from PIL import Image
from torch import Tensor, nn

from ..errors import DaodError
from ..files import replacing
from ..layers.boxes import pairwise_iou
from ..structures import round_up
from .predictor import Predictor, checked_threshold

_OPSET = 18
_PATTERN_SIZES = [(360, 640), (517, 389), (150, 700)]
_LEAST_AGREEMENT = 0.9

# Detectron2's rule for the size, and Pillow's resampling, which rounds after each direction.
_BEFORE = """
before (uint8[height, width, 3] image) => (uint8[1, 3, h, w] pixels, int64[1, 2] sizes, float[2] original)
<double short = {{{short}}}, double long = {{{long}}}, double one = {{1}}, double half = {{0.5}},
 int64[1] first = {{0}}, int64[1] second = {{1}}, int64[2] none = {{0, 0}}, int64[2] spatial = {{2, 3}},
 int64[1] multiple = {{{multiple}}}>
{{
    shape = Shape <end = 2> (image)
    original = Cast <to = 1> (shape)
    sides = Cast <to = 11> (shape)
    least = ReduceMin(sides)
    scale = Div(short, least)
    scaled = Mul(sides, scale)
    most = ReduceMax(scaled)
    room = Div(long, most)
    shrink = Min(room, one)
    fitted = Mul(scaled, shrink)
    shifted = Add(fitted, half)
    visible = Max(shifted, one)
    size = Cast <to = 7> (visible)
    sizes = Unsqueeze(size, first)
    new_height = Gather(size, first)
    new_width = Gather(size, second)

    planes = Transpose <perm = [2, 0, 1]> (image)
    batch = Unsqueeze(planes, first)
    floats = Cast <to = 1> (batch)
    across = Resize <mode = "linear", antialias = 1, axes = [3]> (floats, , , new_width)
    nudge = Cast <to = 1> (half)
    across_nudged = Add(across, nudge)
    across_rounded = Floor(across_nudged)
    down = Resize <mode = "linear", antialias = 1, axes = [2]> (across_rounded, , , new_height)
    down_nudged = Add(down, nudge)
    resized = Cast <to = 2> (down_nudged)
    negative = Neg(size)
    missing = Mod(negative, multiple)
    pads = Concat <axis = 0> (none, missing)
    pixels = Pad(resized, pads, , spatial)
}}
"""


class _Network(nn.Module):
    def __init__(self, detector: Any, threshold: float) -> None:
        super().__init__()
        self.detector, self.threshold = detector, threshold

    def forward(self, pixels: Tensor, sizes: Tensor, original: Tensor) -> tuple[Tensor, ...]:
        boxes, classes, valid, scores = (
            rows[0] for rows in self.detector.detections(pixels, sizes).tensors()
        )
        boxes = (
            (boxes * (original / sizes[0]).flip(0).repeat(2)).clamp(min=0).minimum(original.flip(0).repeat(2))
        )
        valid = valid & (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        kept = (valid & (scores >= self.threshold)).nonzero()[:, 0]
        return boxes[kept], scores[kept], classes[kept], boxes, scores * valid, classes


def _roi_align(
    input: FLOAT,
    rois: FLOAT,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> FLOAT:
    """torchvision's operator as ONNX's. Older exporters have no translation."""
    op: Any = opset18
    images = op.Cast(op.Gather(rois, op.Constant(value_int=0), axis=1), to=onnx.TensorProto.INT64)
    return op.RoiAlign(
        input,
        op.Gather(rois, op.Constant(value_ints=[1, 2, 3, 4]), axis=1),
        images,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=pooled_height,
        output_width=pooled_width,
        sampling_ratio=max(sampling_ratio, 0),
        spatial_scale=spatial_scale,
    )


def _graph(predictor: Predictor, threshold: float) -> onnx.ModelProto:
    """With three more outputs for the check: the detections before the threshold."""
    cfg, multiple = predictor.cfg, int(predictor.detector.size_divisibility)  # type: ignore[arg-type]
    example = torch.zeros(1, 3, round_up(300, multiple), round_up(500, multiple), dtype=torch.uint8)
    sides = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    names = ["pixels", "sizes", "original"]
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(None):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Network(predictor.detector, threshold).eval(),
            (example, torch.tensor([[300, 500]]), torch.tensor([300.0, 500.0])),
            input_names=names,
            output_names=[
                f"{prefix}{name}" for prefix in ("", "all_") for name in ("boxes", "scores", "classes")
            ],
            dynamic_shapes=(sides, None, None),
            opset_version=_OPSET,
            custom_translation_table={torch.ops.torchvision.roi_align.default: _roi_align},
            optimize=False,  # it mixes up the biases of convolutions that share an input
            verbose=False,
        )
        assert program
        optimizer.fold_constants(program.model, onnx_shape_inference=True)
        optimizer.remove_unused_nodes(program.model)
    network = program.model_proto
    for node in network.graph.node:  # stack traces, with this machine's paths
        node.ClearField("metadata_props")
    text = _BEFORE.format(short=cfg.INPUT.MIN_SIZE_TEST, long=cfg.INPUT.MAX_SIZE_TEST, multiple=multiple)
    before = onnx.helper.make_model(
        onnx.parser.parse_graph(text), opset_imports=network.opset_import, ir_version=network.ir_version
    )
    before = onnx.compose.add_prefix(before, "before/", rename_inputs=False)
    return onnx.compose.merge_models(before, network, [(f"before/{name}", name) for name in names])


def _agreement(model: onnx.ModelProto, predictor: Predictor) -> float:
    """The share of PyTorch's detections, whatever their score, that ONNX Runtime repeats."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    rng, repeated = np.random.default_rng(0), []
    for height, width in _PATTERN_SIZES:
        image = np.array(
            Image.fromarray(rng.integers(256, size=(18, 24, 3), dtype=np.uint8)).resize((width, height))
        )
        own, (boxes, scores, classes) = predictor(image), session.run(None, {"image": image})[3:]
        same = pairwise_iou(torch.from_numpy(own.boxes), torch.from_numpy(boxes)).numpy() > 0.95
        same &= (own.classes[:, None] == classes) & (np.abs(own.scores[:, None] - scores) < 0.005)
        repeated += same.any(1).tolist()
    return float(np.mean(repeated))


def export(model: Path, output: Path, threshold: float | None = None, overrides: Sequence[Any] = ()) -> float:
    """Write the file if it passes its check, and return the share of detections that it repeats."""
    if output.suffix != ".onnx":
        raise DaodError(f"--output must end in .onnx, not {output}")
    predictor = Predictor(model, 0.0, [*overrides, "MODEL.DEVICE", "cpu"])
    threshold = checked_threshold(threshold, predictor.usual_threshold)
    if not hasattr(predictor.detector, "detections"):
        raise DaodError(f"{model}: only daod's Faster R-CNN and Deformable DETR can be exported")
    graph = _graph(predictor, threshold)
    if not (share := _agreement(graph, predictor)) >= _LEAST_AGREEMENT:
        raise DaodError(f"nothing was written: ONNX Runtime repeats only {share:.0%} of PyTorch's detections")
    del graph.graph.output[3:]
    onnx.helper.set_model_props(
        graph, {"classes": json.dumps(predictor.classes), "threshold": str(threshold)}
    )
    with replacing(output) as stream:
        stream.write(graph.SerializeToString())
    return share
