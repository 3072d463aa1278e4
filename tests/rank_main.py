"""One rank of test_ranks.py: daod train, with a NaN on rank 1 at the step in $NAN_STEP."""

import os
import sys

import helpers  # noqa: F401 - registers the tests' backbone
import torch
from detectron2.utils import comm

from daod.cli import main
from daod.modeling import Method

real_forward = Method.forward


def forward(self, inputs):
    result = real_forward(self, inputs)
    if (
        self.training
        and comm.get_rank() == comm.get_world_size() - 1
        and inputs.step == int(os.environ["NAN_STEP"])
    ):
        name = next(iter(result))
        result[name] = result[name] * torch.nan
    return result


Method.forward = forward
main(["train", *sys.argv[1:]])
