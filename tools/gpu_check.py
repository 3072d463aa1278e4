#!/usr/bin/env python
"""Check daod on this machine's GPU: its tests, its speed and its accuracy. See docs/gpu.md.

Each item runs in its own process with a time limit, and each result is added to a JSON file at once.
"""

import argparse
import importlib
import math
import multiprocessing
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

# These need only Python itself: on an offline host, Detectron2 arrives with the kit.
from gpu_checks import kit, results
from gpu_checks.job import Job


class Item(NamedTuple):
    title: str
    minutes: float  # its time limit
    needs_data: bool = False


ITEMS = {
    1: Item("The GPU tests", 8),
    2: Item("MRT's teaching step, 8 + 8", 8),
    3: Item("The default recipe at night and in fog", 15, needs_data=True),
    4: Item("SOCCER, MRT and ALDI++ with ResNet-50, at night and in fog", 120, needs_data=True),
    5: Item("The attention kernel", 3),
    6: Item("SOCCER's step, 1 + 1", 5),
}
_MEASURING_MODULE = "gpu_checks.measure"
_SECONDS_TO_SAVE = 20  # for a run that is told to stop
_LOG_TAIL = 2000  # characters


def parse() -> argparse.Namespace:
    listing = "\n".join(f"  {number}  {item.title}" for number, item in ITEMS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"items:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--output", type=Path, default=Path("output/gpu_check.json"), metavar="FILE")
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument("--start", type=int, choices=ITEMS, default=1, help="the first item to run")
    chosen.add_argument("--only", type=int, choices=ITEMS, nargs="+", help="the items to run, in this order")
    parser.add_argument("--minutes", type=float, default=math.inf, metavar="N", help="a limit for them all")
    parser.add_argument("--data", type=Path, metavar="DIR", help="bdd-mini, which items 3 and 4 need")
    parser.add_argument("--cpu", action="store_true", help="try the check itself, on tiny networks and data")
    offline = parser.add_mutually_exclusive_group()
    offline.add_argument("--pack", type=Path, metavar="DIR", help="only write a kit for an offline host")
    offline.add_argument("--kit", type=Path, metavar="DIR", help="use the kit that --pack has written")
    args = parser.parse_args()
    if not args.minutes > 0:
        parser.error("--minutes must be a positive number")
    if args.data and not (args.data / "day_train.json").is_file():
        parser.error(f"--data {args.data} is not bdd-mini: it has no day_train.json")
    return args


def measure_in_process(job: Job, log: Path) -> None:
    with log.open("wb") as stream:
        for own in (sys.stdout, sys.stderr):
            os.dup2(stream.fileno(), own.fileno())
    importlib.import_module(_MEASURING_MODULE).measure(job)


def run_process(job: Job, log: Path, seconds: float) -> str:
    """Returns "finished", "failed" or "cut off"."""
    # Forking spares the tiny mode its imports, which are most of its time. CUDA would not survive it.
    context: Any = multiprocessing.get_context("forkserver" if job.tiny else "spawn")
    context.set_forkserver_preload([_MEASURING_MODULE])
    process = context.Process(target=measure_in_process, args=(job, log))
    process.start()
    try:
        process.join(seconds)
        return {None: "cut off", 0: "finished"}.get(process.exitcode, "failed")
    finally:
        process.terminate()  # a training run then saves a checkpoint
        process.join(_SECONDS_TO_SAVE)
        process.kill()
        process.join()


def run_item(job: Job, seconds_left: float) -> results.Record:
    """Measure an item in a new process, which adds its own results. Returns how it has ended."""
    item = ITEMS[job.item]
    if item.needs_data and not (job.data or job.tiny):
        return {"status": "skipped", "reason": "it needs bdd-mini: give --data, or a kit that holds it"}
    if seconds_left <= 0:
        return {"status": "cut off", "reason": "no time was left"}
    job.folder.mkdir(exist_ok=True)
    log = job.folder / f"item{job.item}.log"
    log.write_text("")
    started = time.monotonic()
    status = run_process(job, log, min(60 * item.minutes, seconds_left))
    ending = {"status": status, "seconds": round(time.monotonic() - started)}
    return ending if status == "finished" else ending | {"log": log.read_text(errors="replace")[-_LOG_TAIL:]}


def make_importable(folder: Path) -> None:
    """For this process and all that it starts."""
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def check(args: argparse.Namespace) -> bool:
    """Returns whether every item that could run has finished."""
    deadline = time.monotonic() + 60 * args.minutes - _SECONDS_TO_SAVE
    results.append(args.output)  # a file that cannot take results should cost no GPU time
    unpacked = kit.unpack(args.kit.resolve()) if args.kit else kit.Kit()
    make_importable(Path(__file__).parent)
    if unpacked.modules:
        make_importable(unpacked.modules)
    if args.cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    statuses = set()
    for number in args.only or range(args.start, max(ITEMS) + 1):
        print(f"{number}. {ITEMS[number].title}", flush=True)
        known = len(results.read(args.output))
        job = Job(number, args.output, args.data or unpacked.data, unpacked.weights, tiny=args.cpu)
        ending = run_item(job, deadline - time.monotonic())
        results.append(args.output, {"item": number, "name": ITEMS[number].title, **ending})
        for record in results.read(args.output)[known:]:
            print(f"   {results.describe(record)}", flush=True)
        statuses.add(ending["status"])
    print(f"The results are in {args.output}")
    return statuses <= {"finished", "skipped"}


def main() -> None:
    args = parse()
    try:
        if args.pack:
            for file in kit.pack(args.pack, args.data):
                print(f"{file}: {file.stat().st_size / 2**20:.0f} MiB")
        elif not check(args):
            sys.exit(1)
    except (OSError, ValueError) as error:
        sys.exit(f"gpu_check: error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
