"""`daod train`."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from ..config import SHIPPED_CONFIGS, load_config
from ..engine import evaluate_model, train
from ..engine.launch import launch
from ..engine.output import open_run


def run(options: Namespace) -> None:
    given = Path(options.config_file)
    shipped = SHIPPED_CONFIGS.parent / given
    if given.parts[:1] == ("configs",) and not given.exists() and shipped.is_file():
        print(f"There is no {given} here: using the installed {shipped}")
        options.config_file = str(shipped)
    device = load_config(options.config_file, options.overrides).MODEL.DEVICE
    ranks = options.num_gpus, options.num_machines, options.machine_rank, options.dist_url
    launch(partial(_run_rank, options), device, *ranks)


def _run_rank(options: Namespace) -> None:
    cfg = load_config(options.config_file, options.overrides)
    with open_run(cfg):
        if options.eval_only:
            evaluate_model(cfg, options.resume)
        else:
            train(cfg, options.resume)
