"""One self-contained HTML page about one or more runs."""

import base64
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data.readers.files import expecting
from ..errors import DaodError
from ..evaluation.pages import charts
from ..evaluation.pages.charts import Series
from ..evaluation.pages.rendering import write_page
from .run import Run
from .verdict import NOISE, verdict

_PROTOCOL = {
    "Starting weights": "MODEL.WEIGHTS",
    "Source": "DATASETS.TRAIN",
    "Target": "DATASETS.TARGET",
    "Test sets": "DATASETS.TEST",
    "Steps": "SOLVER.MAX_ITER",
    "Source images per step": "SOLVER.IMS_PER_BATCH",
    "Learning rate": "SOLVER.BASE_LR",
    "Teacher's average": "TEACHER.EMA",
    "Seed": "SEED",
}


def _ap_lines(run: Run, test_set: str) -> dict[str, Series]:
    """AP50 over time, by role."""
    lines = {role: dict(run.series.get(f"{role}/{test_set}/AP50", {})) for role in ("teacher", "student")}
    if earlier := run.score_before(test_set):
        lines["teacher"].setdefault(run.before["steps"], earlier["metrics"]["AP50"])
    return {role: dict(sorted(line.items())) for role, line in lines.items() if line}


def _comparison(scored: list[tuple[Run, str]]) -> dict[str, Any]:
    """The table and the chart of the runs that were scored on one test set, each with its name for it."""
    rows: dict[str, list[tuple[float | None, float | None]]] = {}
    lines: dict[str, Series] = {}
    for column, (run, test_set) in enumerate(scored):
        with expecting("run", run.folder):
            score = run.scores[test_set]
            earlier = run.score_before(test_set) or {"metrics": {}}
            for key in ("AP50", *(f"AP50-{name}" for name in score["classes"])):
                row = rows.setdefault(key, [(None, None)] * len(scored))
                row[column] = earlier["metrics"].get(key), score["metrics"][key]
            lines |= {f"{run.name}: {role}": line for role, line in _ap_lines(run, test_set).items()}
    return {
        "test_set": " = ".join(dict.fromkeys(test_set for _, test_set in scored)),
        "runs": [run.name for run, _ in scored],
        "rows": rows,
        "chart": charts.over_time("AP50 of these runs", "AP50", lines) if len(scored) > 1 else None,
    }


def _comparisons(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """One for each distinct test set. Its name plays no part."""
    by_content = defaultdict(list)
    for run in runs:
        with expecting("run", run.folder):
            for test_set in run.scores:
                by_content[run.content_of(test_set)].append((run, test_set))
    return [_comparison(scored) for scored in by_content.values()]


def _charts(run: Run) -> dict[str, charts.Chart]:
    """By title, so that the page can put each beside the same chart of other runs."""
    ap50 = {
        f"{role}, {test_set}": line
        for test_set in run.scores or run.before.get("scores", {})
        for role, line in _ap_lines(run, test_set).items()
    }
    agreement = {"teacher": run.series["agreement"]} if "agreement" in run.series else {}
    losses = {name: values for name, values in run.starting("loss_").items() if any(values.values())}
    events = run.events()
    found = [
        charts.over_time("AP50 over time", "AP50", ap50, events),
        charts.over_time("Label-free agreement", "percent", agreement, events),
        charts.over_time("Losses", "loss", losses, events),
        charts.over_time("Pseudo labels", "per target image", run.starting("pseudo_labels/"), events),
        charts.over_time("Pseudo-label thresholds", "score", run.starting("threshold/"), events),
    ]
    for test_set, last in run.scores.items():
        for moment, score in (("before", run.score_before(test_set)), ("after", last)):
            if score and score.get("curves"):
                title = f"Precision and recall on {test_set}, {moment}"
                found.append(charts.precision_recall(title, score["curves"]))
    for moment, record in (("before", run.before), ("after", run.after)):
        if record.get("features"):
            found.append(charts.features(f"Backbone features of each image, {moment}", record["features"]))
    return {chart.title: chart for chart in found if chart}


def _protocol(run: Run) -> dict[str, str]:
    values = {"Recipe": run.recipe} | {name: run.config[key] for name, key in _PROTOCOL.items()}
    values["Short side at test"] = run.config["INPUT.MIN_SIZE_TEST"] or "each image's own"
    if threshold := run.config.get(f"{run.config['MODEL.META_ARCHITECTURE']}.PSEUDO_THRESHOLD"):
        values["Pseudo-label threshold"] = threshold
    for test_set, score in run.scores.items():
        values[f"Test on {test_set}"] = [f"{name}: {fact}" for name, fact in score["protocol"].items()]
    texts = {
        name: "; ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in values.items()
    }
    return texts | run.facts.get("protocol", {})


def _section(run: Run, runs: Sequence[Run]) -> dict[str, Any]:
    with expecting("run", run.folder):
        pictures: dict[tuple[int, str], dict[str, str]] = defaultdict(dict)
        for moment in ("before", "after"):
            for number, (name, content) in enumerate(run.pictures(moment)):
                pictures[number, name][moment] = base64.b64encode(content).decode()
        return {
            "name": run.name,
            "verdict": verdict(run, runs),
            "charts": _charts(run),
            "pictures": pictures,
            "protocol": _protocol(run),
        }


def write_report(folders: Sequence[Path], output: Path | None = None) -> Path:
    """Write the page and return its path: by default report.html or comparison.html in the first folder."""
    output = output or folders[0] / ("comparison.html" if len(folders) > 1 else "report.html")
    if output.suffix not in (".html", ".htm"):
        raise DaodError(f"the report's name must end in .html, not {output}")
    paths = [folder.resolve() for folder in folders]
    shared = os.path.commonpath([path.parent for path in paths])
    runs = [Run(folder, str(path.relative_to(shared))) for folder, path in zip(folders, paths, strict=True)]
    sections = [_section(run, runs) for run in runs]
    write_page(
        output,
        "report/page.html",
        runs=sections,
        comparisons=_comparisons(runs),
        chart_titles=dict.fromkeys(title for section in sections for title in section["charts"]),
        protocol_keys=dict.fromkeys(key for section in sections for key in section["protocol"]),
        noise=NOISE,
    )
    return output
