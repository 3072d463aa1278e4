"""`daod predict`."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import DaodError, some_of
from ..inference.predict import predict_files
from ..inference.predictor import Predictor


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "daod predict",
        description="Write DIR/predictions.json, a COCO file, and pictures and videos with the boxes drawn.",
    )
    parser.add_argument("model", type=Path, help="a model_final.pth or a checkpoint")
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="images, folders and videos; then KEY VALUE pairs"
    )
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    parser.add_argument(
        "--threshold", type=float, help="the least score; default: 0.5, and 0.3 for Deformable DETR"
    )
    parser.add_argument("--json-only", action="store_true", help="write no pictures, videos or frames")
    args = parser.parse_intermixed_args(arguments)
    keys = (
        n
        for n, word in enumerate(args.inputs)
        if re.fullmatch(r"[A-Z_]+(\.[A-Z0-9_]+)+", word) and not Path(word).exists()
    )
    first_key = next((n for n in keys if n), len(args.inputs))
    predictor = Predictor(args.model, args.threshold, args.inputs[first_key:])
    summary = predict_files(predictor, [*map(Path, args.inputs[:first_key])], args.output, not args.json_only)
    print(f"{summary.boxes} boxes in {summary.images} images: {args.output / 'predictions.json'}")
    if summary.problems:
        raise DaodError(f"{len(summary.problems)} file(s) could not be read: {some_of(summary.problems)}")
