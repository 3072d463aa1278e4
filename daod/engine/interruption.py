"""SIGTERM and Ctrl-C, which ask a run to save and stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def handling_stop_signals(handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Inside the block, SIGTERM and Ctrl-C call `handler`."""
    before = {}
    if threading.current_thread() is threading.main_thread():  # no other may set handlers
        for number in (signal.SIGTERM, signal.SIGINT):
            before[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


class StopRequest:
    """A signal handler that only takes note. A second Ctrl-C interrupts at once.

    `number` is the signal that has arrived, or 0.
    """

    number = 0

    def __call__(self, number: int, frame: Any) -> None:
        self.number = number
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)
