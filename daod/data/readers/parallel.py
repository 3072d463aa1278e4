"""Parsing many label files on all cores."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tqdm import tqdm

from ...errors import DaodError


def _result_or_error[Result](parse: Callable[[str], Result], file: str) -> Result | DaodError:
    try:
        return parse(file)
    except DaodError as error:
        return error


def parse_all[Result](
    parse: Callable[[str], Result], files: Sequence[str], per_task: int = 500
) -> Iterator[tuple[str, Result | DaodError]]:
    """Each file with its result or its error, in order. `per_task` files should take about 50 ms."""
    work = partial(_result_or_error, parse)
    if len(files) <= 4 * per_task:
        yield from zip(files, map(work, files), strict=True)
        return
    # From Python 3.14 on, workers would otherwise import PyTorch, and run the user's script, again.
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 16), multiprocessing.get_context("fork")) as pool:
        results = tqdm(
            pool.map(work, files, chunksize=per_task),
            "Reading labels",
            len(files),
            False,
            delay=1,
            mininterval=1,
        )
        yield from zip(files, results, strict=True)
