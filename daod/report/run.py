"""A run's output folder, read back. Whatever it lacks is left out of the report."""

import contextlib
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

from ..data.readers.files import expecting, read_json, read_text
from ..errors import DaodError
from .fall import FALL_FILE, Fall

EVIDENCE = "report"
_MAX_METRICS_BYTES = 2**30

Series = dict[int, float]  # by the number of steps done


class Run:
    def __init__(self, folder: Path, name: str) -> None:
        if not (folder / "config.yaml").is_file():
            raise DaodError(f"{folder}: not a run's output folder: it has no config.yaml")
        self.folder, self.name = folder, name
        try:
            self.config = yaml.safe_load(read_text(folder / "config.yaml"))
        except yaml.YAMLError as error:
            raise DaodError(f"{folder / 'config.yaml'}: not valid YAML") from error
        self.series = self._read_metrics()
        self.facts, self.before, self.after = (
            self._optional(f"{EVIDENCE}/{name}.json") for name in ("run", "before", "after")
        )
        results = self._optional("inference/results.json")
        self.scores = self.after.get("scores") or results.get("teacher") or results.get("student") or {}
        with expecting("config", folder / "config.yaml"):
            self.steps, self.method = (
                self.config["SOLVER"]["MAX_ITER"],
                self.config["MODEL"]["META_ARCHITECTURE"],
            )
        with expecting("record", folder / FALL_FILE):
            fall = self._optional(str(FALL_FILE))
            self.fall = Fall(**fall) if fall else None
        self.source_only = self.facts.get("source_only", False)
        self.finished = (folder / "model_final.pth").exists() or bool(self.after)

    def _optional(self, name: str) -> dict[str, Any]:
        return read_json(self.folder / name) if (self.folder / name).exists() else {}

    def _read_metrics(self) -> dict[str, Series]:
        """Steps that a resumed run made twice count once."""
        path, series = self.folder / "metrics.json", defaultdict[str, Series](dict)
        for line in read_text(path, _MAX_METRICS_BYTES).splitlines() if path.exists() else ():
            with expecting("metrics", path), contextlib.suppress(json.JSONDecodeError):  # a kill cuts lines
                values = json.loads(line)
                steps = values.pop("iteration") + 1
                for name, value in values.items():
                    series[name][steps] = value
        return {name: dict(sorted(values.items())) for name, values in series.items()}

    def starting(self, prefix: str) -> dict[str, Series]:
        """The series whose names start so, without that start."""
        return {
            name.removeprefix(prefix): values
            for name, values in self.series.items()
            if name.startswith(prefix)
        }

    def pictures(self, moment: str) -> list[tuple[str, bytes]]:
        """Each image's name, and its JPEG with boxes."""
        names = getattr(self, moment).get("pictures", [])
        return [
            (name, (self.folder / EVIDENCE / f"{moment}_{n}.jpg").read_bytes())
            for n, name in enumerate(names)
        ]
