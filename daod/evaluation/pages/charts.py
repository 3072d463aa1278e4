"""Charts as inline SVG. Names stay text: neither markup nor TeX."""

import io
import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure

Series = dict[int, float]  # by the number of steps done
Event = tuple[str, int, str]  # its name, its step, and the style of its line

_COLOURS = [str(colour) for colour in TABLEAU_COLORS.values()]
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "axes.grid": True,
    "grid.color": "#ececec",
}
_MAX_POINTS = 200


@dataclass(frozen=True)
class Chart:
    """A figure of the page.

    Args:
        legend: each line's name, colour and CSS line style. It is set in HTML, where long names can wrap.
    """

    title: str
    svg: Markup
    legend: list[tuple[str, str, str]]


@contextmanager
def _new_axes(x_label: str, y_label: str) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        yield Figure((4.4, 2.8)).add_axes((0.14, 0.16, 0.82, 0.8), xlabel=x_label, ylabel=y_label)


def _legend(names: Iterable[str]) -> list[tuple[str, str, str]]:
    """Line styles change once the colours are used up."""
    looks = itertools.cycle(itertools.product(("solid", "dashed", "dotted"), _COLOURS))
    return [(name, colour, style) for name, (style, colour) in zip(names, looks, strict=False)]


def _svg(axes: Axes) -> Markup:
    stream = io.StringIO()
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    axes.figure.savefig(stream, format="svg", metadata=no_metadata)  # type: ignore[union-attr]
    document = stream.getvalue()
    return Markup(document[document.index("<svg") :])


def _mark_events(axes: Axes, events: Sequence[Event]) -> None:
    for label, step, style in events:
        axes.axvline(step, color="#777", linestyle=style, linewidth=0.8)
        axes.annotate(
            label,
            xy=(step, 1),
            xycoords=("data", "axes fraction"),
            xytext=(-2, 0),
            textcoords="offset points",
            rotation=90,
            ha="right",
            va="top",
            color="#555",
            size=8,
        )


def over_time(title: str, unit: str, lines: dict[str, Series], events: Sequence[Event] = ()) -> Chart | None:
    """With the events marked. Without lines there is no chart."""
    if not lines:
        return None
    legend = _legend(lines)
    with _new_axes("step", unit) as axes:
        for name, colour, style in legend:
            points = np.array(list(lines[name].items()))
            parts = np.array_split(points, min(len(points), _MAX_POINTS))
            steps, values = np.array([part.mean(0) for part in parts]).T
            marker = "o" if len(points) < 30 else ""
            axes.plot(steps, values, color=colour, linestyle=style, marker=marker)
        highest = np.nan_to_num(axes.dataLim.ymax, posinf=0, neginf=0)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.15 * highest or 1)
        _mark_events(axes, events)
        return Chart(title, _svg(axes), legend)


def precision_recall(title: str, curves: dict[str, list[float]]) -> Chart:
    """`curves` has each class's precision at evenly spaced recalls."""
    legend = _legend(curves)
    with _new_axes("recall", "precision") as axes:
        for name, colour, style in legend:
            recalls = np.linspace(0, 1, len(curves[name]))
            axes.plot(recalls, curves[name], color=colour, linestyle=style)
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
        return Chart(title, _svg(axes), legend)


def over_thresholds(title: str, thresholds: Sequence[float], lines: dict[str, list[float]]) -> Chart:
    """Each line has a rate in percent for each of the thresholds."""
    legend = _legend(lines)
    with _new_axes("threshold", "percent") as axes:
        for name, colour, style in legend:
            axes.plot(thresholds, lines[name], color=colour, linestyle=style)
        axes.set_ylim(0, 102)
        return Chart(title, _svg(axes), legend)


def features(title: str, domains: list[list[list[float]]]) -> Chart:
    """`domains` has the source's points [images, 2], then the target's."""
    legend = _legend(("source", "target"))
    with _new_axes("first principal axis", "second principal axis") as axes:
        for (_, colour, _), points in zip(legend, domains, strict=True):
            first = [point[0] for point in points]
            second = [point[-1] for point in points]
            axes.scatter(first, second, s=14, color=colour, alpha=0.7, linewidths=0)
        axes.set(xticks=[], yticks=[])
        return Chart(title, _svg(axes), legend)
