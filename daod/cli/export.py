"""`daod export`."""

from argparse import Namespace

from ..inference.export import export


def run(options: Namespace) -> None:
    share = export(**vars(options))
    print(
        f"Wrote {options.output}. ONNX Runtime repeats {share:.0%} of PyTorch's detections on test patterns"
    )
