"""One self-contained HTML page about one or more runs."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from ..config import lookup
from ..data.readers.files import expecting
from ..errors import DaodError
from ..files import replacing
from . import charts
from .run import Run
from .verdict import NOISE, verdict

_PROTOCOL = {
    "Architecture": "MODEL.META_ARCHITECTURE",
    "Starting weights": "MODEL.WEIGHTS",
    "Source": "DATASETS.TRAIN",
    "Target": "DATASETS.TARGET",
    "Test sets": "DATASETS.TEST",
    "Steps": "SOLVER.MAX_ITER",
    "Source images per step": "SOLVER.IMS_PER_BATCH",
    "Learning rate": "SOLVER.BASE_LR",
    "Teacher's average": "TEACHER.EMA",
    "Short side at test": "INPUT.MIN_SIZE_TEST",
    "Seed": "SEED",
}


def _score_tables(runs: Sequence[Run]) -> dict[str, dict[str, list[tuple[float | None, float | None]]]]:
    """For each test set and class, each run's AP50 before and after."""
    tables: dict[str, dict[str, list[Any]]] = {}
    for column, run in enumerate(runs):
        for test_set, score in run.scores.items():
            earlier = run.before.get("scores", {}).get(test_set, {}).get("metrics", {})
            for key in ("AP50", *(f"AP50-{name}" for name in score["classes"])):
                row = tables.setdefault(test_set, {}).setdefault(key, [(None, None)] * len(runs))
                row[column] = earlier.get(key), score["metrics"][key]
    return tables


def _ap_lines(run: Run) -> dict[str, dict[int, float]]:
    lines = {}
    for role in ("teacher", "student"):
        for name, values in run.starting(f"{role}/").items():
            test_set, _, metric = name.partition("/")
            if metric == "AP50":
                lines[f"{role}, {test_set}"] = values
    for test_set, score in run.before.get("scores", {}).items():
        name = f"teacher, {test_set}"
        lines[name] = dict(
            sorted(({run.before["steps"]: score["metrics"]["AP50"]} | lines.get(name, {})).items())
        )
    return lines


def _charts(run: Run) -> dict[str, charts.Chart | None]:
    losses = {name: values for name, values in run.starting("loss_").items() if any(values.values())}
    found = {
        "ap": charts.over_time("AP50 over time", "AP50", _ap_lines(run), run),
        "agreement": charts.over_time(
            "Label-free agreement",
            "percent",
            {"teacher": run.series["agreement"]} if "agreement" in run.series else {},
            run,
        ),
        "losses": charts.over_time("Losses", "loss", losses, run),
        "counts": charts.over_time("Pseudo labels", "per target image", run.starting("pseudo_labels/"), run),
        "thresholds": charts.over_time("Pseudo-label thresholds", "score", run.starting("threshold/"), run),
    }
    for test_set, score in run.scores.items():
        earlier = run.before.get("scores", {}).get(test_set, {}).get("curves", {})
        for moment, curves in (("before", earlier), ("after", score.get("curves"))):
            if curves:
                title = f"Precision and recall on {test_set}, {moment}"
                found[title] = charts.precision_recall(title, curves)
    for moment in ("before", "after"):
        if sides := getattr(run, moment).get("features"):
            found[moment] = charts.features(f"Backbone features of each image, {moment}", sides)
    return found


def _protocol(run: Run) -> dict[str, str]:
    values = {name: lookup(run.config, key) for name, key in _PROTOCOL.items()}
    if threshold := run.config.get(run.method, {}).get("PSEUDO_THRESHOLD"):
        values["Pseudo-label threshold"] = threshold
    for test_set, score in run.scores.items():
        values[test_set] = [f"{name}: {fact}" for name, fact in score["protocol"].items()]
    texts = {
        name: "; ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in values.items()
    }
    return texts | run.facts.get("protocol", {})


def _section(run: Run, runs: Sequence[Run]) -> dict[str, Any]:
    with expecting("run", run.folder):
        pictures: dict[tuple[int, str], dict[str, str]] = {}
        for moment in ("before", "after"):
            for number, (name, content) in enumerate(run.pictures(moment)):
                pictures.setdefault((number, name), {})[moment] = base64.b64encode(content).decode()
        own_charts = {key: chart for key, chart in _charts(run).items() if chart}
        return {
            "name": run.name,
            "verdict": verdict(run, runs),
            "charts": own_charts,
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
    lines = {f"{run.name}: {name}": line for run in runs for name, line in _ap_lines(run).items()}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        runs=sections,
        tables=_score_tables(runs),
        comparison=charts.over_time("AP50 of all runs", "AP50", lines) if runs[1:] else None,
        chart_keys=dict.fromkeys(key for section in sections for key in section["charts"]),
        protocol_keys=dict.fromkeys(key for section in sections for key in section["protocol"]),
        noise=NOISE,
    )
    with replacing(output) as stream:
        stream.write(page.encode(errors="backslashreplace"))
    return output
