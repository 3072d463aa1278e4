"""Starting one process per rank, through Detectron2's flags or under torchrun."""

import argparse
import os
from collections.abc import Callable

import detectron2.engine
import torch
import torch.distributed as dist

from ..errors import DaodError


def launch(main: Callable[[argparse.Namespace], None], args: argparse.Namespace, device: str) -> None:
    """`args` are those of Detectron2's default parser."""
    on_gpu = device.startswith("cuda") and torch.cuda.is_available()
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:
        if on_gpu:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if on_gpu else "gloo")
        main(args)
        dist.barrier()
        dist.destroy_process_group()
        return
    gpus = torch.cuda.device_count() if on_gpu else 0
    if args.num_gpus * args.num_machines > 1 and args.num_gpus > gpus:
        raise DaodError(f"--num-gpus is {args.num_gpus}, but {gpus} can be used; CPU ranks need torchrun")
    detectron2.engine.launch(
        main, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, (args,)
    )
