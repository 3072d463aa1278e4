"""`daod train` for test_ranks.py. At step 3 the last rank meets the $ACCIDENT."""

import os
import signal
import sys
from pathlib import Path

import helpers  # noqa: F401 - registers the tests' backbone
import torch
from detectron2.utils import comm

from daod.cli import main
from daod.engine.trainer import Trainer
from daod.methods import Method

real_forward, real_after_train = Method.forward, Trainer.after_train


def forward(self, inputs):
    losses, accident = real_forward(self, inputs), os.environ["ACCIDENT"]
    if comm.get_rank() == comm.get_world_size() - 1 and inputs.step == 3:
        if accident == "nan":
            losses[next(iter(losses))] *= torch.nan
        elif accident == "death":
            os.kill(os.getpid(), signal.SIGKILL)
        elif accident == "signal":
            os.kill(os.getppid(), signal.SIGTERM)
    return losses


def after_train(self):
    path = Path(self.cfg.OUTPUT_DIR, f"rank{comm.get_rank()}.pt")
    torch.save([self.teacher.state_dict(), self.student.state_dict()], path)
    real_after_train(self)


Method.forward, Trainer.after_train = forward, after_train
if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
