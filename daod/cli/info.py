"""`daod info`."""

import platform
from argparse import Namespace
from importlib.metadata import version

import detectron2
import torch
from tabulate import tabulate

from ..config import SHIPPED_CONFIGS, default_config
from ..layers.deform_attn import implementation
from ..layers.precision import autocast_dtype


def run(options: Namespace) -> None:
    device = torch.device(default_config().MODEL.DEVICE)
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    facts = {
        "daod": version("daod"),
        "Configs": str(SHIPPED_CONFIGS),
        "Python": platform.python_version(),
        "PyTorch": torch.__version__,
        "Detectron2": detectron2.__version__,
        "Device": ", ".join(gpus) or f"CPU, {torch.get_num_threads()} threads",
        "Mixed precision": str(autocast_dtype(device) or "none"),
        "Attention runs on": implementation(device),
    }
    print(tabulate(facts.items(), tablefmt="plain", disable_numparse=True))
