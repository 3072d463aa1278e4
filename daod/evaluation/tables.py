"""Tables of figures, for the terminal and for a page."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tabulate import tabulate


class Table(NamedTuple):
    """A title and rows of text. The first column names each row."""

    title: str
    headers: list[str]
    rows: list[list[str]]

    @staticmethod
    def of(title: str, corner: str, rows: Sequence[tuple[str, dict[str, Any]]]) -> "Table":
        """From each row's name and its values by column. A row may lack some."""
        columns = list(dict.fromkeys(column for _, values in rows for column in values))
        cells = [[name, *(_cell(values.get(column)) for column in columns)] for name, values in rows]
        return Table(title, [corner, *(column.replace("_", " ") for column in columns)], cells)

    def text(self) -> str:
        alignment = ["left", *["right"] * (len(self.headers) - 1)]
        table = tabulate(self.rows, self.headers, "pipe", disable_numparse=True, colalign=alignment)
        return f"{self.title}\n{table}"


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def printable(text: str) -> str:
    """With control characters spelt out. Names come from the user's files and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
