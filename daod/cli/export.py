"""`daod export`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..inference.export import export


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "daod export",
        description="Write ONNX that maps an RGB image of any size to boxes, scores and classes.",
    )
    parser.add_argument("model", type=Path, help="a model_final.pth or a checkpoint")
    parser.add_argument("--output", required=True, type=Path, metavar="FILE.onnx")
    parser.add_argument(
        "--threshold", type=float, help="the least score; default: 0.5, and 0.3 for Deformable DETR"
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="such as INPUT.MIN_SIZE_TEST 600")
    args = parser.parse_intermixed_args(arguments)
    share = export(**vars(args))
    print(f"Wrote {args.output}. ONNX Runtime repeats {share:.0%} of PyTorch's detections on test patterns")
