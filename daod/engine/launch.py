"""Starting one process per rank, through Detectron2's flags or under torchrun."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException, spawn

from ..errors import DaodError, Stopped
from .interruption import handling_stop_signals

_SECONDS_TO_FOLLOW = 10  # for the other ranks to end by themselves, once one has failed


@dataclass(frozen=True)
class _Job:
    """Where this machine's ranks stand among all, and where they meet."""

    first_rank: int
    per_machine: int
    ranks: int
    url: str
    on_gpu: bool


def launch[Result](
    main: Callable[[], Result],
    device: str,
    num_gpus: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
) -> Result:
    """Call `main` on each of this machine's ranks. Unlike Detectron2's launcher, it also runs CPU ranks.

    Args:
        main: with several ranks, it and its result must be picklable.
        device: MODEL.DEVICE.
        num_gpus, num_machines, machine_rank, dist_url: as Detectron2's flags. Under torchrun they are unused.

    Returns:
        The result of this machine's first rank. A rank's `DaodError` is raised here, once.
    """
    if min(num_gpus, num_machines) < 1:
        raise DaodError("--num-gpus and --num-machines must be at least 1")
    if dist.is_initialized():  # the caller has started the ranks
        return main()
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:  # under torchrun
        ranks = int(os.environ["WORLD_SIZE"])
        local_rank = int(os.environ["LOCAL_RANK"])
        per_machine = int(os.environ.get("LOCAL_WORLD_SIZE", ranks))
        first_rank = int(os.environ["RANK"]) - local_rank
        job = _Job(first_rank, per_machine, ranks, "env://", _uses_gpus(device, per_machine))
        return _run_rank(local_rank, job, main)
    if num_gpus * num_machines == 1:
        return main()
    if not 0 <= machine_rank < num_machines:
        raise DaodError(f"--machine-rank must be from 0 to {num_machines - 1}")
    url = _meeting_point(dist_url, num_machines)
    job = _Job(machine_rank * num_gpus, num_gpus, num_machines * num_gpus, url, _uses_gpus(device, num_gpus))
    return _spawn_ranks(job, main)


def _uses_gpus(device: str, per_machine: int) -> bool:
    if not (device.startswith("cuda") and torch.cuda.is_available()):
        return False
    if device != "cuda":
        raise DaodError(
            f"each rank takes a GPU of its own, so MODEL.DEVICE must be cuda, not {device}: "
            "choose the GPUs with CUDA_VISIBLE_DEVICES"
        )
    if per_machine > torch.cuda.device_count():
        raise DaodError(f"{per_machine} ranks need a GPU each, but PyTorch sees {torch.cuda.device_count()}")
    return True


def _spawn_ranks[Result](job: _Job, main: Callable[[], Result]) -> Result:
    """Start this machine's ranks and wait for them. They leave their results or errors in a folder."""
    try:
        pickled_main = pickle.dumps(main)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise DaodError(f"each rank is a new process, so all arguments must be picklable: {error}") from error
    with tempfile.TemporaryDirectory() as name, handling_stop_signals(_pass_on):
        folder = Path(name)
        processes = spawn(_report_rank, (job, pickled_main, folder), job.per_machine, join=False)
        try:
            while not processes.join(grace_period=_SECONDS_TO_FOLLOW):
                pass
        except (ProcessExitedException, ProcessRaisedException) as ended:
            raise _cause(ended, folder) from None
        return pickle.loads((folder / "result0").read_bytes())


def _report_rank(local_rank: int, job: _Job, pickled_main: bytes, folder: Path) -> None:
    try:
        result = _run_rank(local_rank, job, pickle.loads(pickled_main))
    except Stopped as stop:
        failure = str(stop), stop.exit_code - 128
    except KeyboardInterrupt:
        failure = "interrupted", signal.SIGINT
    except (DaodError, OSError) as error:
        failure = str(error), 0
    else:
        (folder / f"result{local_rank}").write_bytes(pickle.dumps(result))
        return
    (folder / f"error{local_rank}").write_bytes(pickle.dumps(failure))
    sys.exit(1)


def _cause(ended: ProcessExitedException | ProcessRaisedException, folder: Path) -> Exception:
    """A rank's own error comes first: the others then fail only because it has gone."""
    for file in sorted(folder.glob("error*")):
        with contextlib.suppress(EOFError):  # the rank was ended while it wrote
            message, stop_signal = pickle.loads(file.read_bytes())
            return Stopped(message, stop_signal) if stop_signal else DaodError(message)
    if isinstance(ended, ProcessRaisedException):
        return ended
    how = f"was killed by {ended.signal_name}" if ended.signal_name else f"exited with {ended.exit_code}"
    return DaodError(f"this machine's rank {ended.error_index} {how}")


def _pass_on(number: int, frame: object) -> None:
    """The ranks save before they stop, so their parent asks them and goes on waiting."""
    for child in multiprocessing.active_children():
        child.terminate()


def _meeting_point(dist_url: str, num_machines: int) -> str:
    if dist_url != "auto":
        return dist_url
    if num_machines > 1:
        raise DaodError("several machines need --dist-url tcp://FIRST_MACHINE:PORT")
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"tcp://127.0.0.1:{free.getsockname()[1]}"


def _run_rank[Result](local_rank: int, job: _Job, main: Callable[[], Result]) -> Result:
    warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # which Detectron2 0.6 gathers with
    if job.on_gpu:
        torch.cuda.set_device(local_rank)
    elif "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // job.per_machine, 1))
    backend = "nccl" if job.on_gpu else "gloo"
    dist.init_process_group(backend, job.url, world_size=job.ranks, rank=job.first_rank + local_rank)
    if job.ranks % job.per_machine == 0:  # for comm.get_local_size
        comm._LOCAL_PROCESS_GROUP = dist.new_subgroups(job.per_machine)[0]
    result = main()
    comm.synchronize()
    dist.destroy_process_group()
    return result
