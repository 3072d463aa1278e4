"""How far one mixed-precision step is from the same step in fp32."""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .training import CASES, prepare

HEADERS = ["case", "relative error of the loss", "of the gradient", "gradients' cosine"]


def run(args: argparse.Namespace) -> Iterator[list[Any]]:
    """The errors include the proposals, pseudo labels and matches that rounding changes."""
    torch.backends.cudnn.allow_tf32 = False
    for name in args.cases:
        results = []
        for mixed in (False, True):
            settings = {"SOLVER.AMP.ENABLED": mixed, "SOLVER.MAX_ITER": 1, "TEACHER.SCORE_IMAGES": 0}
            with tempfile.TemporaryDirectory() as folder:
                trainer, _ = prepare(
                    replace(CASES[name], settings=CASES[name].settings | settings), args, Path(folder)
                )
                trainer.train()
            gradient = torch.cat(
                [p.grad.flatten() for p in trainer.student.parameters() if p.grad is not None]
            )
            results.append((trainer.storage.latest()["total_loss"][0], gradient.double()))
        (exact_loss, exact), (loss, rounded) = results
        cosine = torch.cosine_similarity(exact, rounded, 0).item()
        yield [name, abs(loss / exact_loss - 1), ((rounded - exact).norm() / exact.norm()).item(), cosine]
