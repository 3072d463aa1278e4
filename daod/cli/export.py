"""`daod export`."""

from argparse import Namespace

from ..inference.export import export


def run(options: Namespace) -> None:
    result = export(**vars(options))
    images = f"{result.checked_images} of your images" if result.checked_images else "test patterns"
    print(f"Wrote {result.path}, with a threshold of {result.threshold:.3g}")
    print(f"ONNX Runtime and PyTorch agree on {result.agreement:.1%} of the boxes in {images}")
