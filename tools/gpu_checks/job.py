"""What an item's process is told."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Job:
    """One item to measure.

    Args:
        item: its number.
        output: the file of results.
        data: bdd-mini, if it is at hand.
        weights: a kit's folder of them. Without it they come from the Hub.
        tiny: whether to use tiny networks and drawings, on the CPU.
    """

    item: int
    output: Path
    data: Path | None
    weights: Path | None
    tiny: bool

    @property
    def folder(self) -> Path:
        """For the logs and the runs."""
        return self.output.with_name(f"{self.output.stem}_files")
