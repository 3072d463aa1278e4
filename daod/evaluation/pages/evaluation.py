"""The page of `daod eval --output`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ...data.readers.files import ends
from ...errors import DaodError
from ..assessment import Assessment
from ..comparison import Comparison
from ..f1 import F1Curve
from ..mistakes import Verdict
from . import charts
from .rendering import write_page
from .worst_images import LEGEND, worst_images

_PAGE = "evaluation.html"
_GENERATOR = "daod eval"
_CLASSES_SHOWN = 30


def page_path(output: str | Path) -> Path:
    """The page in that folder, or `output` itself if it names a page. Only an earlier one may be replaced."""
    output = Path(output).expanduser()
    path = output if output.suffix.lower() in (".html", ".htm") else output / _PAGE
    if path.exists() and f'name="generator" content="{_GENERATOR}"'.encode() not in ends(path):
        raise DaodError(f"{path} would be written over, but `daod eval` did not write it: choose another")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise DaodError(f"cannot write {path}: {folder} is no folder that can be written to")
    return path


def write_evaluation(result: Assessment | Comparison, path: Path) -> None:
    models = result.models if isinstance(result, Comparison) else [result]
    write_page(
        path,
        "evaluation/pages/evaluation.html",
        generator=_GENERATOR,
        test_set=models[0].mistakes.matching.dataset.name,
        comparison=result if len(models) > 1 else None,
        sections=[_section(model) for model in models],
        legend=LEGEND,
    )


def _section(model: Assessment) -> dict[str, Any]:
    commonest = sorted(model.classes, key=lambda name: -model.by_class[name]["objects"])[:_CLASSES_SHOWN]
    curves = {name: curve for name, curve in model.curves.items() if name in commonest}
    return {
        "model": model,
        "charts": [charts.precision_recall("Precision and recall", curves), _threshold_chart(model)],
        "matrix": _confusion_matrix(model),
        "images": worst_images(model.mistakes),
    }


def _threshold_chart(model: Assessment) -> charts.Chart:
    curve = F1Curve(model.mistakes.matching)
    lowest, highest = (curve.scores[-1], curve.scores[0]) if len(curve.scores) else (0, 1)
    thresholds = np.linspace(lowest, highest, 100).tolist()
    rates = [curve.at(threshold).rates() for threshold in thresholds]
    lines = {name: [rate[name] for rate in rates] for name in rates[0]}
    return charts.over_thresholds("Choosing a threshold", thresholds, lines)


def _confusion_matrix(model: Assessment) -> dict[str, Any]:
    """Labels by row and detections by column. Of many classes, those with the most errors are shown."""
    mistakes = model.mistakes
    names = mistakes.matching.dataset.classes
    counts = mistakes.by_class()
    matrix = np.diag(np.append(counts[:, Verdict.CORRECT], 0))
    for true, predicted, count in mistakes.confusions():
        matrix[true, predicted] = count
    matrix[:-1, -1] = counts[:, [Verdict.MISSED, Verdict.BADLY_PLACED]].sum(1)
    matrix[-1, :-1] = counts[:, [Verdict.FALSE, Verdict.DUPLICATE, Verdict.BADLY_PLACED]].sum(1)

    involved = (matrix.sum(0) + matrix.sum(1))[:-1]
    errors = involved - 2 * matrix.diagonal()[:-1]
    present = np.flatnonzero(involved)
    shown = np.sort(present[np.argsort(-errors[present], kind="stable")[:_CLASSES_SHOWN]])
    cells = np.ix_([*shown, -1], [*shown, -1])
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    return {
        "classes": [names[kind] for kind in shown],
        "counts": matrix[cells].tolist(),
        "shares": shares[cells].tolist(),
        "left_out": len(present) - len(shown),
    }
