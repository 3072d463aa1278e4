"""How far one mixed-precision step is from the same step in fp32."""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .training import CASES, Case, prepare

HEADERS = ["case", "relative error of the loss", "of the gradient", "gradients' cosine"]


def _loss_and_gradient(case: Case, args: argparse.Namespace, mixed: bool) -> tuple[float, Tensor]:
    """The first step's total loss, and the gradients of all parameters as one vector."""
    settings = {"SOLVER.AMP.ENABLED": mixed, "SOLVER.MAX_ITER": 1, "TEACHER.SCORE_IMAGES": 0}
    with tempfile.TemporaryDirectory() as folder:
        trainer, _ = prepare(replace(case, settings=case.settings | settings), args, Path(folder))
        trainer.train()
    loss, _ = trainer.storage.latest()["total_loss"]
    gradients = [parameter.grad for parameter in trainer.student.parameters()]
    return loss, torch.cat([gradient.flatten() for gradient in gradients if gradient is not None]).double()


def run(args: argparse.Namespace) -> Iterator[list[Any]]:
    """A row of `HEADERS` for each case.

    The errors include the proposals, pseudo labels and matches that rounding changes.
    """
    torch.backends.cudnn.allow_tf32 = False
    for name in args.cases:
        exact_loss, exact_gradient = _loss_and_gradient(CASES[name], args, mixed=False)
        loss, gradient = _loss_and_gradient(CASES[name], args, mixed=True)
        loss_error = abs(loss / exact_loss - 1)
        gradient_error = ((gradient - exact_gradient).norm() / exact_gradient.norm()).item()
        cosine = torch.cosine_similarity(exact_gradient, gradient, 0).item()
        yield [name, loss_error, gradient_error, cosine]
