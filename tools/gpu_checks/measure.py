"""One item's process, which tools/gpu_check.py starts."""

import sys

import torch

from daod.errors import DaodError, reported
from daod.layers.native import why_no_kernels

from . import accuracy, results, speed
from .gpu_tests import gpu_tests
from .job import Job

_MEASURES = {
    1: gpu_tests,
    2: speed.mrt_step,
    3: accuracy.default_recipe,
    4: accuracy.published_methods,
    5: speed.attention_kernel,
    6: speed.soccer_step,
}


@reported()
def measure(job: Job) -> None:
    """Add each result to the file as it comes. A failure ends the process with a status of 1."""
    machine = f"tiny mode on a CPU, PyTorch {torch.__version__}"
    if not job.tiny:
        if not torch.cuda.is_available():
            raise DaodError("PyTorch sees no GPU; --cpu tries the check without one")
        machine = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
        if reason := why_no_kernels("cuda"):
            machine += f", {reason}"

    has_failed = False
    for record in _MEASURES[job.item](job):
        if job.tiny:  # which no bound is meant for
            record = {key: value for key, value in record.items() if key not in ("must", "goal")}
        results.append(job.output, {"item": job.item, **record, "machine": machine})
        has_failed |= "error" in record
    sys.exit(1 if has_failed else 0)
