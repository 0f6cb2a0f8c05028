"""Plots, drawn as SVG with matplotlib. They know nothing of records or results."""

from __future__ import annotations

import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from steelyard.arrays import Array
from steelyard.metrics.evidence import Histogram, MatrixPlot, XYPlot
from steelyard.render.blocks import BinnedPlot, Drawable, IntervalPlot, LayerPlot, StepPlot
from steelyard.utils.escaping import escape_controls
from steelyard.utils.home import without_home

_COLOURS = [
    "#2563a8",
    "#d9711a",
    "#2b8a57",
    "#a23b9a",
    "#7a5c3a",
    "#1b9aa3",
    "#c23b4e",
    "#6f7785",
    "#8c9a1e",
    "#5b4fc4",
]
_GREY, _RED, _GREEN = "#8a93a3", "#b3261e", "#11683a"
_STYLE = {
    "svg.fonttype": "none",  # text stays text, in the reader's fonts, which cover every script
    "svg.hashsalt": "steelyard",
    "text.parse_math": False,
    "font.size": 10,
    "axes.prop_cycle": matplotlib.cycler(color=_COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "legend.frameon": False,
    "legend.fontsize": 9,
}
_WIDTHS, _HEIGHT = {"narrow": 3.3, "half": 5.5, "wide": 11.0}, 3.0  # in inches
_MOST_LINE_POINTS, _MOST_DOTS = 600, 1500


@dataclass(frozen=True)
class Drawing:
    """A plot as SVG. Its `width` is "wide" for a whole row of the page, "half" for half of one, or "narrow"."""

    svg: bytes
    width: str


def draw(plot: Drawable) -> Drawing:
    """Return the drawing of a plot."""
    width = "wide" if isinstance(plot, LayerPlot) else "half" if isinstance(plot, IntervalPlot) else "narrow"
    with _house_style():
        figure = Figure(figsize=(_WIDTHS[width], _HEIGHT))
        axes = figure.add_axes((0, 0, 1, 1))
        _set_margins(axes, left=0.8 if width == "wide" else 0.62, bottom=0.5)
        axes.locator_params(nbins=5)
        match plot:
            case XYPlot():
                _draw_series(axes, plot)
            case MatrixPlot():
                _draw_matrix(axes, plot)
            case Histogram():
                _draw_histogram(axes, plot)
            case BinnedPlot():
                _draw_bins(axes, plot)
            case StepPlot():
                _draw_steps(axes, plot)
            case LayerPlot():
                _draw_layers(axes, plot)
            case IntervalPlot():
                _draw_intervals(axes, plot)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Drawing(svg.getvalue(), width)


@contextlib.contextmanager
def _house_style() -> Iterator[None]:
    """Set the user's own matplotlib settings aside. They may ask for TeX, which would run the labels as code."""
    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context({**defaults, **_STYLE}), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # of glyphs that only the reader's fonts need to have
        yield


def _set_margins(axes: Any, *, left: float, bottom: float) -> None:
    """Set the margins, in inches. They are not fitted, because that would cost more than all the drawing."""
    width, height = axes.figure.get_size_inches()
    axes.set_position((left / width, bottom / height, 1 - (left + 0.15) / width, 1 - (bottom + 0.2) / height))


def _label(text: object, most: int = 40) -> str:
    """Return a label on one line, cut to this many characters."""
    shown = "".join(each if each.isprintable() else " " for each in escape_controls(without_home(str(text))))
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"


def _legend(axes: Any, handles: Sequence[Any], names: Sequence[object]) -> None:
    """Put the legend above the axes, where it covers nothing. The figure grows by each row after the first."""
    if len(names) < 2:
        return
    labels = [_label(name, 24) for name in names]
    width, height = axes.figure.get_size_inches()
    columns = max(1, int((width - 0.15) / (0.4 + 0.075 * max(map(len, labels)))))
    taller = height + 0.2 * (math.ceil(len(labels) / columns) - 1)
    left, bottom, across, up = axes.get_position().bounds
    axes.figure.set_figheight(taller)
    axes.set_position((left, bottom * height / taller, across, up * height / taller))
    spacing = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1, "borderaxespad": 0, "borderpad": 0.1}
    axes.legend(handles, labels, loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, **spacing)


def _thinned(x: Array, y: Array) -> tuple[Array, Array]:
    """Return a long line's points at even distances along it."""
    if len(x) <= _MOST_LINE_POINTS:
        return x, y
    along = np.append(0, np.nancumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _MOST_LINE_POINTS))).clip(max=len(x) - 1)
    kept = np.unique(np.concatenate([kept, (kept - 1).clip(0)]))
    return x[kept], y[kept]


def _draw_series(axes: Any, plot: XYPlot) -> None:
    """Draw lines or dots. Of very many dots, an even sample is drawn."""
    handles = []
    for series in plot.series.values():
        x, y = (np.asarray(values, np.float64) for values in series)
        if plot.joined:
            handles += axes.plot(*_thinned(x, y), marker="o" if plot.markers else "", markersize=3.5, linewidth=1.4)
        else:
            step = len(x) // _MOST_DOTS + 1
            handles += axes.plot(x[::step], y[::step], "o", markersize=2.5, alpha=0.5, markeredgewidth=0)
    if plot.diagonal:
        ends = (0, 1) if plot.unit_square else axes.dataLim.intervalx.copy()
        axes.plot(ends, ends, color=_GREY, linewidth=0.8, linestyle="--", zorder=1)
    if plot.unit_square:
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.set(xlabel=_label(plot.x_label), ylabel=_label(plot.y_label))
    _legend(axes, handles, list(plot.series))


def _draw_matrix(axes: Any, plot: MatrixPlot) -> None:
    """Draw a confusion matrix, shaded by the share of each row."""
    counts, size = plot.counts, len(plot.names)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    labels = [_label(name, 11) for name in plot.names]
    room = 0.4 + 0.075 * max(map(len, labels))
    upright = size * max(map(len, labels)) > 24
    _set_margins(axes, left=room, bottom=room if upright else 0.5)
    edges = np.arange(size + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1.15)
    axes.invert_yaxis()
    axes.set(xlabel="predicted", ylabel="target")
    axes.set_xticks(range(size), labels, rotation=90 if upright else 0)
    axes.set_yticks(range(size), labels)
    axes.tick_params(length=0, labelsize=min(9, 130 / size))
    if size <= 8:  # more cells leave no room for their counts
        for (row, column), count in np.ndenumerate(counts):
            text = f"{count:,}" if counts.dtype.kind == "i" else f"{count:.3g}"
            style = {"color": "white" if shares[row, column] > 0.6 else "black", "ha": "center", "va": "center"}
            axes.text(column, row, text, fontsize=min(10, 220 / size / max(len(text), 3)), **style)


def _draw_histogram(axes: Any, plot: Histogram) -> None:
    """Draw the finite values of each sample in the same 30 bins."""
    finite = {name: values[np.abs(values) < 1e300].astype(np.float64) for name, values in plot.samples.items()}
    low = min(values.min(initial=np.inf) for values in finite.values())
    high = max(values.max(initial=-np.inf) for values in finite.values())
    if low > high:
        low = high = 0.0
    spare = 0.0 if high - low > 1e-9 * abs(high) else max(0.5, 1e-6 * abs(high))
    edges = np.linspace(low - spare, high + spare, 31)
    _draw_counts(axes, edges, {name: np.histogram(values, edges)[0] for name, values in finite.items()})
    axes.set(xlabel=_label(plot.x_label), ylabel="examples")


def _draw_bins(axes: Any, plot: BinnedPlot) -> None:
    _draw_counts(axes, np.arange(len(plot.edges) + 2), {name: np.array(own) for name, own in plot.series.items()})
    axes.set_xticks(range(1, len(plot.edges) + 1, 3), [f"{edge:g}" for edge in plot.edges[::3]])
    axes.set(xlabel=plot.x_label, ylabel="elements")


def _draw_counts(axes: Any, edges: Array, counts: Mapping[str, Array]) -> None:
    """Draw counts on a logarithmic axis, so that the few large errors show."""
    alone = len(counts) == 1
    _set_margins(axes, left=0.76, bottom=0.5)
    handles = [axes.stairs(np.maximum(each, 0.5), edges, baseline=0.5, fill=alone) for each in counts.values()]
    _set_logarithmic(axes)
    axes.set(ylim=(0.6, 3 * max(4, *(each.max() for each in counts.values()))))  # so that 1 and 10 are labelled
    _legend(axes, handles, list(counts))


def _draw_steps(axes: Any, plot: StepPlot) -> None:
    values = np.array(plot.values, float)
    _set_margins(axes, left=0.76, bottom=0.5)
    if plot.logarithmic == "x":
        axes.stairs(values, plot.edges, fill=True)
        axes.set_xscale("log")
        _label_logarithmic(axes.xaxis)
    else:
        axes.stairs(values, plot.edges, baseline=None, linewidth=1.6)
    if plot.logarithmic == "y" and len(shown := np.append(values[values > 0], list(plot.marks.values()))):
        _set_logarithmic(axes)
        axes.set(ylim=(shown.min() / 4, shown.max() * 4))  # so that at least one power of ten is labelled
    line = axes.axvline if plot.logarithmic == "x" else axes.axhline
    for (name, value), colour in zip(plot.marks.items(), _COLOURS[1:], strict=False):
        line(value, color=colour, linewidth=1.2, linestyle="--", label=name)
    if plot.marks:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, borderaxespad=0)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)


def _draw_layers(axes: Any, plot: LayerPlot) -> None:
    """Draw errors in call order, on a logarithmic axis. Zero and what is missing leave a gap."""
    lines = [np.array([error or np.nan for error in line], float) for line in plot.series.values()]
    handles = [axes.plot(np.arange(len(line)) + 1, line, ".-", linewidth=0.8)[0] for line in lines]
    if plot.marked is not None:
        axes.axvline(plot.marked + 1, color=_RED, linewidth=1, linestyle="--")
    if any((line > 0).any() for line in lines):
        _set_logarithmic(axes)
        low, high = axes.get_ylim()
        axes.set(ylim=(min(low, high / 101), high))  # so that at least two powers of ten are labelled
    axes.xaxis.get_major_locator().set_params(integer=True, nbins=10)
    axes.set(xlabel="module, in call order", ylabel="relative error")
    _legend(axes, handles, list(plot.series))


def _draw_intervals(axes: Any, plot: IntervalPlot) -> None:
    """Draw a dot and a bar for each row, from the top down."""
    labels = [_label(name, 32) for name in plot.rows]
    axes.figure.set_figheight(0.8 + 0.24 * len(labels))
    _set_margins(axes, left=0.3 + 0.085 * max(map(len, labels)), bottom=0.5)
    axes.axvline(plot.reference, color=_GREY, linewidth=0.8, linestyle="--")
    values = np.array(list(plot.rows.values()), float)
    for at, (name, (value, *ends)) in enumerate(zip(plot.rows, values, strict=True)):
        colour = _GREEN if name in plot.marked else _COLOURS[0]
        axes.plot(ends, [at, at], color=colour, linewidth=2)
        axes.plot(value, at, "o", color=colour, markersize=5)
    axes.xaxis.get_major_locator().set_params(integer=bool((values % 1 == 0).all()), nbins=5)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=_label(plot.x_label), ylim=(len(labels) - 0.5, -0.5))


def _set_logarithmic(axes: Any) -> None:
    """Make the y axis logarithmic, with labels in plain text."""
    axes.set_yscale("log")
    _label_logarithmic(axes.yaxis)


def _label_logarithmic(axis: Any) -> None:
    axis.set_major_formatter(lambda value, _: f"{value:g}" if 1e-2 <= value < 1e4 else f"{value:.0e}")
    axis.set_minor_locator(matplotlib.ticker.NullLocator())
