"""The file of results: a JSON list of records, which is whole at every moment."""

import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def read(path: Path) -> list[Record]:
    try:
        records = json.loads(path.read_bytes().strip() or "[]") if path.exists() else []
    except ValueError:
        records = None
    if not (isinstance(records, list) and all(isinstance(own, dict) and "item" in own for own in records)):
        raise ValueError(f"{path} holds something else than results: choose another --output")
    return records


def append(path: Path, *records: Record) -> None:
    text = json.dumps([*read(path), *records], indent=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text)
    partial.replace(path)


def at_most(name: str, value: float, must: float | None = None, goal: float | None = None) -> Record:
    """A figure that should be low, with the bounds that it must and that it is meant to keep."""
    return _figure(name, value, must, goal, sign=1)


def at_least(name: str, value: float, must: float | None = None, goal: float | None = None) -> Record:
    return _figure(name, value, must, goal, sign=-1)


def _figure(name: str, value: float, must: float | None, goal: float | None, sign: int) -> Record:
    record: Record = {"name": name, "value": round(value, 3)}
    for kind, bound in (("must", must), ("goal", goal)):
        if bound is not None:
            record[kind] = {"bound": bound, "met": sign * value <= sign * bound}
    return record


def describe(record: Record) -> str:
    """For the console."""
    if "status" in record:
        return f"{record['status']}: " + (
            record.get("reason") or record.get("log") or f"{record['seconds']} s"
        )
    bounds = [
        f"; {kind} {record[kind]['bound']}: {'met' if record[kind]['met'] else 'MISSED'}"
        for kind in ("must", "goal")
        if kind in record
    ]
    return f"{record['name']}: {record.get('value', record.get('error'))}{''.join(bounds)}"
