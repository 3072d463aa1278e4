"""`daod train`, with Detectron2's usual flags."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from detectron2.engine import default_argument_parser

from ..config import SHIPPED_CONFIGS, load_config
from ..engine import evaluate_model, train
from ..engine.launch import launch
from ..engine.run import start_logging
from ..errors import reported

_EXAMPLE = """example:
  daod train --config-file configs/quick/soccer.yaml OUTPUT_DIR output/night \\
      DATASETS.TRAIN day.json DATASETS.TARGET night/ DATASETS.TEST night_val.json
"""


def main(arguments: Sequence[str]) -> None:
    parser = default_argument_parser(_EXAMPLE)
    parser.prog = "daod train"
    args = parser.parse_args(arguments)
    if not args.config_file:
        parser.error("--config-file is required")
    given, shipped = Path(args.config_file), SHIPPED_CONFIGS.parent / args.config_file
    if given.parts[:1] == ("configs",) and not given.exists() and shipped.is_file():
        print(f"There is no {given} here: using the installed {shipped}")
        args.config_file = str(shipped)
    launch(_run_rank, args, load_config(args.config_file, args.opts).MODEL.DEVICE)


def _run_rank(args: argparse.Namespace) -> None:
    with reported():
        cfg = load_config(args.config_file, args.opts)
        start_logging(cfg)
        (evaluate_model if args.eval_only else train)(cfg, args.resume)
