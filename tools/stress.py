#!/usr/bin/env python
"""Train once unbroken, watching the memory, and once with kill -9 at random times. Both must end alike."""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine.hooks import CallbackHook

from daod import load_config
from daod.checkpoint.saving import checkpoints
from daod.engine.run import build_trainer
from daod.errors import reported


def report_memory(trainer: Any) -> None:
    if (trainer.iter + 1) % max(trainer.max_iter // 10, 1) == 0:
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        device = (
            f" and {torch.cuda.memory_reserved() >> 20} MB on the GPU"
            if trainer.device.type == "cuda"
            else ""
        )
        print(f"{resident >> 20} MB after step {trainer.iter + 1}{device}", flush=True)


def run(cfg: CfgNode, folder: Path, seconds: float | None = None, watch: bool = False) -> bool:
    """Whether the run finished before it was killed."""

    def resume() -> None:
        os.setsid()
        with reported():
            cfg.OUTPUT_DIR = str(folder)
            trainer = build_trainer(cfg, resume=True)
            trainer.register_hooks([CallbackHook(after_step=report_memory) if watch else None])
            trainer.train()

    process = multiprocessing.get_context("fork").Process(target=resume)
    process.start()
    process.join(seconds)
    if process.pid and process.is_alive():
        os.killpg(process.pid, signal.SIGKILL)
        process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        sys.exit(1)
    return not process.exitcode


def final_state(folder: Path) -> list[Any]:
    state = torch.load(checkpoints(folder)[-1])
    final = torch.load(folder / "model_final.pth")["model"]
    return [final, state["model"], state["student"], state["optimizer"]["state"], state.get("hooks", {})]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-file", required=True)
    parser.add_argument("--kills", type=int, default=30, help="0 only watches the memory")
    parser.add_argument("opts", nargs=argparse.REMAINDER, help="KEY VALUE overrides")
    args = parser.parse_args()
    cfg = load_config(args.config_file, args.opts)
    with tempfile.TemporaryDirectory() as scratch:
        unbroken, broken, started = Path(scratch, "unbroken"), Path(scratch, "broken"), time.perf_counter()
        run(cfg, unbroken, watch=True)
        longest = 2 * (time.perf_counter() - started) / (args.kills + 1)
        kills, draws = 0, random.Random(cfg.SEED)
        if not args.kills:
            return
        while kills < args.kills and not run(cfg, broken, draws.uniform(0.2, 1) * longest):
            kills += 1
            print(f"Kill {kills} left {[file.name for file in checkpoints(broken)]}", flush=True)
        run(cfg, broken)
        torch.testing.assert_close(final_state(unbroken), final_state(broken), rtol=0, atol=0)
        print(f"{kills} kills: identical to the unbroken run")


if __name__ == "__main__":
    with reported():
        main()
