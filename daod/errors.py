"""The error for mistakes that the user can fix."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class DaodError(Exception):
    """Bad input or a run that cannot go on. Commands print its message without a traceback."""


class Stopped(DaodError):
    """A run has saved its state and stopped, because of a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def some_of(items: Sequence[object], shown: int = 3) -> str:
    """The first few items, for a one-line message."""
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(str(item) for item in items[:shown]) + rest


@contextmanager
def reported() -> Iterator[None]:
    """End the process with one line, instead of a traceback, on such an error."""
    try:
        yield
    except Stopped as stop:
        print(f"daod: {stop}", file=sys.stderr)
        sys.exit(stop.exit_code)
    except (DaodError, OSError) as error:
        print(f"daod: error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
