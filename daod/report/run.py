"""A run's output folder, read back. Whatever it lacks is left out of the report."""

import contextlib
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

from ..config import flatten
from ..data.readers.files import expecting, read_json, read_text
from ..errors import DaodError
from ..evaluation.pages.charts import Event, Series
from .fall import FALL_FILE, Fall

REPORT_DATA = "report"  # the folder, in a run's, that `ReportData` fills
_MAX_METRICS_BYTES = 2**30

SavedScore = dict[str, Any]  # the fields of a `Score`


class Run:
    """What a run has left in its folder.

    Args:
        folder: the run's OUTPUT_DIR.
        name: what the page calls it.

    Attributes:
        config: its values by dotted key.
        series: each logged quantity over time.
        facts, before, after: what `ReportData` recorded at the start, before adaptation and at the end.
        scores: the final model's, by the test set's short name.
        teacher_scores: likewise, those of the model that it was distilled from, if any.
    """

    def __init__(self, folder: Path, name: str) -> None:
        config_file = folder / "config.yaml"
        if not config_file.is_file():
            raise DaodError(f"{folder}: not a run's output folder: it has no config.yaml")
        self.folder = folder
        self.name = name
        with expecting("config", config_file):
            try:
                self.config = dict(flatten(yaml.safe_load(read_text(config_file))))
            except yaml.YAMLError as error:
                raise DaodError(f"{config_file}: not valid YAML") from error
            self.steps = self.config["SOLVER.MAX_ITER"]
        self.series = self._read_metrics()
        self.facts = self._optional(f"{REPORT_DATA}/run.json")
        self.before = self._optional(f"{REPORT_DATA}/before.json")
        self.after = self._optional(f"{REPORT_DATA}/after.json")
        results = self._optional("inference/results.json")
        distilled_from = self._optional("teacher/results.json")
        with expecting("run", folder):
            self.scores: dict[str, SavedScore] = (
                self.after.get("scores") or results.get("teacher") or results.get("student") or {}
            )
            self.teacher_scores: dict[str, SavedScore] = distilled_from.get("teacher", {})
            fall = self._optional(FALL_FILE)
            self.fall = Fall(**fall) if fall else None
            self.source_only = self.facts.get("source_only", False)
        self.finished = (folder / "model_final.pth").exists() or bool(self.after)

    def _optional(self, name: str | Path) -> dict[str, Any]:
        return read_json(self.folder / name) if (self.folder / name).exists() else {}

    def _read_metrics(self) -> dict[str, Series]:
        """Steps that a resumed run made twice count once."""
        path = self.folder / "metrics.json"
        if not path.exists():
            return {}
        series: dict[str, Series] = defaultdict(dict)
        for line in read_text(path, _MAX_METRICS_BYTES).splitlines():
            with expecting("metrics", path), contextlib.suppress(json.JSONDecodeError):  # a kill cuts lines
                values = json.loads(line)
                steps = values.pop("iteration") + 1
                for name, value in values.items():
                    series[name][steps] = value
        return {name: dict(sorted(values.items())) for name, values in series.items()}

    @property
    def recipe(self) -> str:
        """The name of what was run. Several recipes may share one meta-architecture."""
        if self.source_only:
            return "source only"
        # Version 0.3 has no RECIPE. Of its recipes, only the default one restyles the source.
        if "RECIPE" not in self.config and self.config.get("INPUT.SOURCE_AUG.TARGET_STYLE_PROB"):
            return "default"
        return self.config.get("RECIPE") or self.config["MODEL.META_ARCHITECTURE"]

    def content_of(self, test_set: str) -> str:
        """Equal for test sets with the same images and labels. One with no fingerprint equals no other."""
        return self.scores[test_set].get("fingerprint") or f"{self.folder.resolve()}: {test_set}"

    def name_for(self, content: str) -> str | None:
        """The name of this run's test set with that content, if it has one."""
        return next((test_set for test_set in self.scores if self.content_of(test_set) == content), None)

    def score_before(self, test_set: str) -> SavedScore | None:
        """The score before adaptation on the same content: a resumed run may have been given another set."""
        earlier = self.before.get("scores", {})
        fingerprint = self.scores.get(test_set, {}).get("fingerprint")
        if fingerprint is None:
            return earlier.get(test_set)
        return next((score for score in earlier.values() if score.get("fingerprint") == fingerprint), None)

    def starting(self, prefix: str) -> dict[str, Series]:
        """The series whose names start so, without that start."""
        return {
            name.removeprefix(prefix): values
            for name, values in self.series.items()
            if name.startswith(prefix)
        }

    def events(self) -> list[Event]:
        """The first start of each stage, and each retraining."""
        starts: dict[str, int] = {}
        for stage, step in self.facts.get("stages", []):
            starts.setdefault(stage, step)
        events = [(stage, step, "dashed") for stage, step in starts.items() if step]
        return events + [("retraining", step, "dotted") for step in self.series.get("retraining", {})]

    def pictures(self, moment: str) -> list[tuple[str, bytes]]:
        """Each image's name, and its JPEG with boxes, "before" or "after" adaptation."""
        names = getattr(self, moment).get("pictures", [])
        return [
            (name, (self.folder / REPORT_DATA / f"{moment}_{number}.jpg").read_bytes())
            for number, name in enumerate(names)
        ]
