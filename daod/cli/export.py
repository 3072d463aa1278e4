"""`daod export`."""

from argparse import Namespace

from ..inference.export import export


def run(options: Namespace) -> None:
    result = export(**vars(options))
    print(
        f"Wrote {result.path}. ONNX Runtime repeats {result.agreement:.0%} of PyTorch's detections "
        "on test patterns"
    )
