"""ONNX that needs nothing but a runtime: resizing, the network, NMS and rescaling are all in the graph."""

import contextlib
import json
import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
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
from ..layers.boxes import nonempty, pairwise_iou
from ..modeling import Detector, StockDetector
from ..structures import round_up
from . import onnx_input
from .onnx_rewrites import avoid_constant_numerators
from .predictor import LEAST_SIDE, Predictor, ShrunkImageWarning, checked_threshold

_OPSET = 18
_OUTPUTS = ["boxes", "scores", "classes"]
_EXAMPLE_SIZE = (300, 500)
_PATTERN_SIZES = [(360, 640), (517, 389), (150, 700)]
_LEAST_AGREEMENT = 0.9


@dataclass(frozen=True)
class Export:
    """An ONNX file that was written."""

    path: Path
    classes: list[str]  # the names that its output "classes" indexes
    threshold: float  # the least score of its boxes
    agreement: float  # the share of PyTorch's detections on test patterns that ONNX Runtime repeats


def export(
    model: str | Path, output: str | Path, threshold: float | None = None, overrides: Sequence[Any] = ()
) -> Export:
    """Write a model as ONNX, if ONNX Runtime repeats PyTorch's detections on test patterns.

    Args:
        threshold: the least score. By default, the model's.
        overrides: KEY VALUE pairs for the model's config.
    """
    output = Path(output).expanduser()
    if output.suffix != ".onnx":
        raise DaodError(f"--output must end in .onnx, not {output}")
    threshold = checked_threshold(threshold)
    predictor = Predictor(model, 0.0, [*overrides, "MODEL.DEVICE", "cpu", "TEST.CPU_AMP", False])
    if threshold is None:
        threshold = predictor.usual_threshold
    if isinstance(predictor.detector, StockDetector):
        architecture = predictor.cfg.MODEL.META_ARCHITECTURE
        raise DaodError(f"{model}: only daod's own detectors can be exported, and this is a {architecture}")

    exported = _graph(predictor, threshold)
    share = _agreement(exported, predictor)
    if share < _LEAST_AGREEMENT:
        raise DaodError(f"nothing was written: ONNX Runtime repeats only {share:.0%} of PyTorch's detections")
    del exported.graph.output[len(_OUTPUTS) :]
    metadata = {"classes": json.dumps(predictor.classes), "threshold": str(threshold)}
    onnx.helper.set_model_props(exported, metadata)
    with replacing(output) as stream:
        stream.write(exported.SerializeToString())
    return Export(output, predictor.classes, threshold, share)


class _Network(nn.Module):
    """From `onnx_input.OUTPUTS` to `_OUTPUTS`, and for the check the same three before the threshold."""

    def __init__(self, detector: Detector, threshold: float) -> None:
        super().__init__()
        self.detector = detector
        self.threshold = threshold

    def forward(self, pixels: Tensor, sizes: Tensor, original: Tensor) -> tuple[Tensor, ...]:
        found = self.detector.detections(pixels, sizes)
        assert found.scores is not None
        scores = found.scores[0]
        classes = found.classes[0]
        scale = (original / sizes[0]).flip(0).repeat(2)
        far_corner = original.flip(0).repeat(2)
        boxes = (found.boxes[0] * scale).clamp(min=0).minimum(far_corner)
        valid = found.valid[0] & nonempty(boxes) & (original >= LEAST_SIDE).all()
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


def _traced(network: _Network, multiple: int) -> onnx.ModelProto:
    padded_size = [round_up(side, multiple) for side in _EXAMPLE_SIZE]
    pixels = torch.zeros(1, 3, *padded_size, dtype=torch.uint8)
    sizes = torch.tensor([_EXAMPLE_SIZE])
    any_size = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(None):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network.eval(),
            (pixels, sizes, sizes[0].float()),
            input_names=onnx_input.OUTPUTS,
            output_names=_OUTPUTS + [f"all_{name}" for name in _OUTPUTS],
            dynamic_shapes=(any_size, None, None),
            opset_version=_OPSET,
            custom_translation_table={torch.ops.torchvision.roi_align.default: _roi_align},
            optimize=False,  # it mixes up the biases of convolutions that share an input
            verbose=False,
        )
        assert program
        optimizer.fold_constants(program.model, onnx_shape_inference=True)
        optimizer.remove_unused_nodes(program.model)
    traced = program.model_proto
    for node in traced.graph.node:  # stack traces, with this machine's paths
        node.ClearField("metadata_props")
    return traced


def _graph(predictor: Predictor, threshold: float) -> onnx.ModelProto:
    """From an image to `_Network`'s outputs."""
    sizes = predictor.cfg.INPUT
    multiple = int(predictor.detector.size_divisibility)
    network = _traced(_Network(predictor.detector, threshold), multiple)
    before = onnx.helper.make_model(
        onnx_input.input_graph(sizes.MIN_SIZE_TEST, sizes.MAX_SIZE_TEST, multiple),
        opset_imports=network.opset_import,
        ir_version=network.ir_version,
    )
    before = onnx.compose.add_prefix(before, "before/", rename_inputs=False)
    merged = onnx.compose.merge_models(
        before, network, [(f"before/{name}", name) for name in onnx_input.OUTPUTS]
    )
    avoid_constant_numerators(merged.graph)
    return merged


def _agreement(model: onnx.ModelProto, predictor: Predictor) -> float:
    """The share of PyTorch's detections, whatever their score, that ONNX Runtime repeats."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    rng = np.random.default_rng(0)
    repeated = []
    for height, width in _PATTERN_SIZES:
        blots = Image.fromarray(rng.integers(256, size=(18, 24, 3), dtype=np.uint8))
        image = np.array(blots.resize((width, height)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ShrunkImageWarning)
            own = predictor(image)
        boxes, scores, classes = session.run(None, {"image": image})[len(_OUTPUTS) :]
        same = pairwise_iou(torch.from_numpy(own.boxes), torch.from_numpy(boxes)).numpy() > 0.95
        same &= own.classes[:, None] == classes
        same &= np.abs(own.scores[:, None] - scores) < 0.005
        repeated += same.any(1).tolist()
    return sum(repeated) / max(len(repeated), 1)
