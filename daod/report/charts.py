"""Charts as inline SVG. Names stay text: neither markup nor TeX."""

import io
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure

from .run import Run, Series

_COLOURS = [str(colour) for colour in TABLEAU_COLORS.values()]
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
}
_MAX_POINTS = 200


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup
    legend: list[tuple[str, str, str]]  # name, colour and CSS line style; in HTML, where long names can wrap


def _chart(
    title: str, labels: tuple[str, str], names: Iterable[str], draw: Callable[[Axes, str, str, str], object]
) -> Chart:
    """`draw` gets the axes, and each name with its colour and line style."""
    legend = [
        (name, _COLOURS[n % 10], ("solid", "dashed", "dotted")[n // 10 % 3]) for n, name in enumerate(names)
    ]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        figure, text = Figure((4.4, 2.8)), io.StringIO()
        axes = figure.add_axes((0.14, 0.16, 0.82, 0.8), xlabel=labels[0], ylabel=labels[1])
        for entry in legend:
            draw(axes, *entry)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Chart(title, Markup(text.getvalue()[text.getvalue().index("<svg") :]), legend)


def over_time(title: str, unit: str, lines: dict[str, Series], run: Run | None = None) -> Chart | None:
    """With the `run`'s stage changes and retraining marked."""

    def draw(axes: Axes, name: str, colour: str, style: str) -> None:
        points = np.array([*lines[name].items()])
        points = np.array([part.mean(0) for part in np.array_split(points, min(len(points), _MAX_POINTS))])
        axes.plot(
            *points.T,
            color=colour,
            linestyle=style,
            linewidth=1.3,
            marker="o" * (len(points) < 30),
            markersize=3.5,
        )
        if name != [*lines][-1]:
            return
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.15 * np.nan_to_num(axes.dataLim.ymax, posinf=0, neginf=0) or 1)
        stages = {name: step for name, step in reversed(run.facts.get("stages", []))} if run else {}  # noqa: C416
        marks = [
            *stages.items(),
            *(("retraining", step) for step in (run.series.get("retraining", ()) if run else ())),
        ]
        for label, step in (mark for mark in marks if mark[1]):
            axes.axvline(
                step, color="#777", linestyle="dotted" if label == "retraining" else "dashed", linewidth=0.8
            )
            axes.annotate(
                label,
                (step, 1),
                (-2, 0),
                ("data", "axes fraction"),
                "offset points",
                rotation=90,
                ha="right",
                va="top",
                color="#555",
                size=8,
            )

    return _chart(title, ("step", unit), lines, draw) if lines else None


def precision_recall(title: str, curves: dict[str, list[float]]) -> Chart:
    def draw(axes: Axes, name: str, colour: str, style: str) -> None:
        axes.plot(
            np.linspace(0, 1, len(curves[name])), curves[name], color=colour, linestyle=style, linewidth=1.3
        )
        axes.set(xlim=(0, 1), ylim=(0, 1.02))

    return _chart(title, ("recall", "precision"), curves, draw)


def features(title: str, sides: list[list[list[float]]]) -> Chart:
    points = dict(zip(("source", "target"), sides, strict=True))

    def draw(axes: Axes, name: str, colour: str, style: str) -> None:
        axes.scatter(
            [point[0] for point in points[name]],
            [point[-1] for point in points[name]],
            14,
            colour,
            alpha=0.7,
            linewidths=0,
        )
        axes.set(xticks=[], yticks=[])

    return _chart(title, ("first principal axis", "second principal axis"), points, draw)
