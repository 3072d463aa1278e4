#!/usr/bin/env python
"""Time daod beside its peers. Peers other than Detectron2 run if installed: transformers, deformops."""

import argparse

import torch
from benchmarks import attention, deployment, inference, precision, training
from tabulate import tabulate

from daod.layers.deform_attn import implementation

_SUITES = {
    "attention": (attention.run, attention.HEADERS),
    "training": (training.run, training.HEADERS),
    "precision": (precision.run, precision.HEADERS),
    "inference": (inference.run, inference.HEADERS),
    "deployment": (deployment.run, deployment.HEADERS),
    "evaluation": (inference.run_evaluation, inference.HEADERS),
}


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=_SUITES, default=["attention"])
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        help="for attention; default: bfloat16 on a GPU",
    )
    parser.add_argument(
        "--shapes", nargs="+", choices=attention.SHAPES, default=list(attention.SHAPES), help="for attention"
    )
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=training.CASES,
        default=list(training.CASES),
        help="for training and precision",
    )
    parser.add_argument(
        "--models",
        nargs="+",
        choices=deployment.MODELS,
        default=list(deployment.MODELS),
        help="for deployment",
    )
    parser.add_argument(
        "--set", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"), help="a config key"
    )
    args = parser.parse_args(arguments)
    args.overrides = dict(args.set)
    return args


def main() -> None:
    args = parse()
    on_gpu = args.device.type == "cuda"
    hardware = torch.cuda.get_device_name(args.device) if on_gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, PyTorch {torch.__version__}; attention runs on {implementation(args.device)}")
    for suite in args.suites:
        run, headers = _SUITES[suite]
        rows = []
        try:
            for row in run(args):
                rows.append(row)
        finally:  # a peer that runs out of memory should not cost the rows before it
            print(f"\n{tabulate(rows, headers, 'pipe', floatfmt='.4g')}", flush=True)


if __name__ == "__main__":
    main()
