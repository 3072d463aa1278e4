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
    parser.add_argument(
        "--tile", action="store_true", help="detect in overlapping tiles, at the scale of the training images"
    )
    parser.add_argument(
        "--tile-size", type=int, metavar="PIXELS", help="a tile's shorter side, instead of those images'"
    )
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth frame of a video")
    parser.add_argument("--json-only", action="store_true", help="write no pictures, videos or frames")


def _suggest(parser: ArgumentParser) -> None:
    parser.description = (
        "Pick images that the model is unsure of and that are unlike each other. "
        "Write them with its boxes, to correct in CVAT or Label Studio."
    )
    parser.add_argument("model", type=Path, help=_MODEL_HELP)
    parser.add_argument("target", help="images or videos, as for `daod adapt --target`")
    parser.add_argument("--count", required=True, type=int, metavar="N", help="how many images to pick")
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    parser.add_argument("--threshold", type=float, help=_THRESHOLD_HELP)
    parser.add_argument(
        "--candidates", type=int, metavar="N", help="how many images to compare; default: 500, or 5 per pick"
    )
    add_overrides(parser, "such as MODEL.DEVICE cpu")


def _export(parser: ArgumentParser) -> None:
    parser.description = "Write ONNX that maps an RGB image to boxes, scores and classes."
    parser.add_argument("model", type=Path, help=_MODEL_HELP)
    parser.add_argument("--output", required=True, type=Path, metavar="FILE.onnx")
    parser.add_argument("--threshold", type=float, help=_THRESHOLD_HELP)
    parser.add_argument(
        "--size",
        nargs=2,
        type=int,
        metavar=("H", "W"),
        help="your images' height and width, for fixed shapes and a float input; default: any size, in uint8",
    )
    parser.add_argument(
        "--check", metavar="IMAGES", help="compare with PyTorch on these images or videos, not on patterns"
    )
    add_overrides(parser, "such as INPUT.MIN_SIZE_TEST 600")


COMMANDS = {
    "predict": ("detect objects in images, folders and videos", _predict),
    "suggest": ("pick the images most worth labelling", _suggest),
    "export": ("write a model as ONNX", _export),
}
