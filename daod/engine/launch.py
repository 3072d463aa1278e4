"""Starting one process per rank, through Detectron2's flags or under torchrun."""

import argparse
import multiprocessing
import os
import signal
import socket
from collections.abc import Callable

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch.multiprocessing import ProcessExitedException, spawn

from ..errors import DaodError
from .interruption import handling_stop_signals

Main = Callable[[argparse.Namespace], None]


def launch(main: Main, args: argparse.Namespace, device: str) -> None:
    """`args` are those of Detectron2's default parser. Unlike its launcher, this one also runs CPU ranks."""
    on_gpu = device.startswith("cuda") and torch.cuda.is_available()
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:  # under torchrun
        ranks = int(os.environ["WORLD_SIZE"])
        local_rank = int(os.environ["LOCAL_RANK"])
        first_rank = int(os.environ["RANK"]) - local_rank
        per_machine = int(os.environ.get("LOCAL_WORLD_SIZE", ranks))
        _run_rank(local_rank, first_rank, per_machine, ranks, "env://", on_gpu, main, args)
    elif args.num_gpus * args.num_machines > 1:
        _spawn_ranks(main, args, on_gpu)
    else:
        main(args)


def _spawn_ranks(main: Main, args: argparse.Namespace, on_gpu: bool) -> None:
    """Start this machine's ranks and wait for them."""
    if on_gpu and args.num_gpus > torch.cuda.device_count():
        raise DaodError(f"--num-gpus is {args.num_gpus}, but PyTorch sees {torch.cuda.device_count()}")
    if not 0 <= args.machine_rank < args.num_machines:
        raise DaodError(f"--machine-rank must be from 0 to {args.num_machines - 1}")
    first_rank = args.machine_rank * args.num_gpus
    ranks = args.num_machines * args.num_gpus
    arguments = (first_rank, args.num_gpus, ranks, _meeting_point(args), on_gpu, main, args)
    with handling_stop_signals(_pass_on):
        try:
            spawn(_run_rank, arguments, args.num_gpus)
        except ProcessExitedException as ended:
            if ended.exit_code > 0:  # the rank has said why
                raise SystemExit(ended.exit_code) from None
            cause = signal.Signals(-ended.exit_code).name
            raise DaodError(f"this machine's rank {ended.error_index} was killed by {cause}") from None


def _pass_on(number: int, frame: object) -> None:
    """The ranks save before they stop, so their parent asks them and goes on waiting."""
    for child in multiprocessing.active_children():
        child.terminate()


def _meeting_point(args: argparse.Namespace) -> str:
    if args.dist_url != "auto":
        return args.dist_url
    if args.num_machines > 1:
        raise DaodError("several machines need --dist-url tcp://FIRST_MACHINE:PORT")
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"tcp://127.0.0.1:{free.getsockname()[1]}"


def _run_rank(
    local_rank: int,
    first_rank: int,
    per_machine: int,
    ranks: int,
    url: str,
    on_gpu: bool,
    main: Main,
    args: argparse.Namespace,
) -> None:
    if on_gpu:
        torch.cuda.set_device(local_rank)
    elif "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // per_machine, 1))
    dist.init_process_group("nccl" if on_gpu else "gloo", url, world_size=ranks, rank=first_rank + local_rank)
    if ranks % per_machine == 0:  # for comm.get_local_rank
        comm._LOCAL_PROCESS_GROUP = dist.new_subgroups(per_machine)[0]
    main(args)
    dist.barrier()
    dist.destroy_process_group()
