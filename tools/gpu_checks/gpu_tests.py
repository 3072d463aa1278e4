"""Item 1: the tests that need a GPU."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pytest

from .job import Job
from .results import Record, at_most

_TESTS = Path(__file__).parents[2] / "tests"
_SIGNS = ("needs_gpu", "kernel_device")  # in a file that has such tests


class _OnlyGpuTests:
    """A pytest plugin that selects them, and gathers their names by outcome."""

    def __init__(self) -> None:
        self.outcomes: defaultdict[str, set[str]] = defaultdict(set)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [
            test
            for test in items
            if any(mark.kwargs.get("reason") == "no GPU" for mark in test.iter_markers("skipif"))
        ]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.outcomes[report.outcome].add(report.nodeid)


def gpu_tests(job: Job) -> Iterator[Record]:
    """The other files are not imported: they need packages that a GPU's host may lack."""
    files = [file for file in sorted(_TESTS.glob("test_*.py")) if any(s in file.read_text() for s in _SIGNS)]
    plugin = _OnlyGpuTests()
    status = pytest.main([*map(str, files), "--tb=short", "-p", "no:cacheprovider"], plugins=[plugin])
    for outcome in ("passed", "skipped"):
        yield at_most(f"tests {outcome}", len(plugin.outcomes[outcome]))
    yield at_most("tests failed", len(plugin.outcomes["failed"]), must=0)
    if status:
        failed = ", ".join(sorted(plugin.outcomes["failed"]))
        yield {"name": "pytest", "error": f"exit status {int(status)}. {failed}"}
