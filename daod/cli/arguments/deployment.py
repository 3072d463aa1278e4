"""The arguments of the commands that put a trained model to work."""

from argparse import ArgumentParser
from pathlib import Path

from .overrides import add_overrides

_MODEL_HELP = "a model_final.pth or a checkpoint"
_THRESHOLD_HELP = "the least score; default: the model's own"


def _predict(parser: ArgumentParser) -> None:
    parser.description = (
        "Write DIR/predictions.json, a COCO file, and pictures and videos with the boxes drawn."
    )
    parser.add_argument("model", type=Path, help=_MODEL_HELP)
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="images, folders and videos; then KEY VALUE pairs"
    )
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    parser.add_argument("--threshold", type=float, help=_THRESHOLD_HELP)
    parser.add_argument("--json-only", action="store_true", help="write no pictures, videos or frames")


def _export(parser: ArgumentParser) -> None:
    parser.description = "Write ONNX that maps an RGB image of any size to boxes, scores and classes."
    parser.add_argument("model", type=Path, help=_MODEL_HELP)
    parser.add_argument("--output", required=True, type=Path, metavar="FILE.onnx")
    parser.add_argument("--threshold", type=float, help=_THRESHOLD_HELP)
    add_overrides(parser, "such as INPUT.MIN_SIZE_TEST 600")


COMMANDS = {
    "predict": ("detect objects in images, folders and videos", _predict),
    "export": ("write a model as ONNX", _export),
}
