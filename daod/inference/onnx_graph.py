"""A detector as an ONNX graph that needs nothing but a runtime: it resizes, detects and rescales."""

import contextlib
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from detectron2.config import CfgNode
from onnxscript import FLOAT, opset18, optimizer
from torch import Tensor, nn

from ..data.loader import TestView
from ..layers.boxes import nonempty
from ..modeling import Detector
from ..structures import round_up
from . import onnx_input
from .onnx_file import OUTPUTS, THRESHOLD, session_options
from .onnx_rewrites import avoid_constant_numerators
from .predictor import LEAST_SIDE

_OPSET = 18
_EXAMPLE_SIZE = (300, 500)


def detection_graph(
    cfg: CfgNode, detector: Detector, threshold: float, size: tuple[int, int] | None
) -> onnx.ModelProto:
    """From an image to `OUTPUTS`. With a `size`, the image's height and width, every shape is fixed."""
    multiple = int(detector.size_divisibility)
    before = onnx_input.input_graph(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST, multiple, size)
    if size is None:
        network = _traced(_Network(detector, fixed_rows=False), _EXAMPLE_SIZE)
    else:
        resized = TestView(cfg)(np.zeros((*size, 3), np.uint8))["image"].shape[1:]
        network = _traced(_Network(detector, fixed_rows=True), resized)
    first = onnx.helper.make_model(before, opset_imports=network.opset_import, ir_version=network.ir_version)
    first = onnx.compose.add_prefix(first, "before/", rename_inputs=False)
    model = onnx.compose.merge_models(
        first, network, [(f"before/{name}", name) for name in onnx_input.OUTPUTS]
    )
    model = _simplified(model)
    avoid_constant_numerators(model.graph)
    # The threshold was an input until now, so that no step has renamed it or merged it with its equals.
    del model.graph.input[1]
    model.graph.initializer.append(
        onnx.helper.make_tensor(THRESHOLD, onnx.TensorProto.FLOAT, [], [threshold])
    )
    return model


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """With norms folded into convolutions, and with all that does not depend on the image computed.

    With a fixed size, that covers the resampling's weights and the resizing of DINOv2's positions.
    """
    options = session_options()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    )  # standard operators
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "model.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        simplified = onnx.load(options.optimized_model_filepath)
    simplified.ClearField("opset_import")  # ONNX Runtime lists its own domains too
    simplified.opset_import.append(onnx.helper.make_opsetid("", _OPSET))
    return simplified


class _Network(nn.Module):
    """From `onnx_input.OUTPUTS` and the threshold to `OUTPUTS`.

    Args:
        fixed_rows: whether unused rows stay in the outputs, with a score of 0 and the class -1.
    """

    def __init__(self, detector: Detector, fixed_rows: bool) -> None:
        super().__init__()
        self.detector = detector
        self.fixed_rows = fixed_rows

    def forward(
        self, pixels: Tensor, sizes: Tensor, original: Tensor, threshold: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        found = self.detector.detections(pixels, sizes)
        assert found.scores is not None
        scores = found.scores[0]
        classes = found.classes[0]
        scale = (original / sizes[0]).flip(0).repeat(2)
        far_corner = original.flip(0).repeat(2)
        boxes = (found.boxes[0] * scale).clamp(min=0).minimum(far_corner)
        valid = found.valid[0] & nonempty(boxes) & (original >= LEAST_SIDE).all() & (scores >= threshold)
        if self.fixed_rows:
            return torch.where(valid[:, None], boxes, 0), scores.where(valid, 0), classes.where(valid, -1)
        kept = valid.nonzero()[:, 0]
        return boxes[kept], scores[kept], classes[kept]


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


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(None):
        warnings.simplefilter("ignore")
        yield


def _traced(network: _Network, size: tuple[int, int]) -> onnx.ModelProto:
    """`size` is a resized image's. Unless the network has fixed rows, it is only an example."""
    padded_size = [round_up(side, int(network.detector.size_divisibility)) for side in size]
    pixels = torch.zeros(1, 3, *padded_size)
    sizes = torch.tensor([size])
    any_size = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    with _quietly():
        program = torch.onnx.export(
            network.eval(),
            (pixels, sizes, sizes[0].float(), torch.tensor(0.0)),
            input_names=[*onnx_input.OUTPUTS, THRESHOLD],
            output_names=OUTPUTS,
            dynamic_shapes=None if network.fixed_rows else (any_size, None, None, None),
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
