"""Pictures, drawn with matplotlib. They know nothing of records or results."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from steelyard.arrays import Array
from steelyard.render.page.blocks import Plot
from steelyard.utils.escaping import escape_controls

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
_GREY, _RED = "#8a93a3", "#b3261e"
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
_MOST_POINTS = 600
Curve = tuple[Array, Array]


def _label(text: object, most: int = 14) -> str:
    shown = "".join(each if each.isprintable() else " " for each in escape_controls(text))
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"


@contextlib.contextmanager
def _house_style() -> Iterator[None]:
    """Whatever the user's own settings are; they may ask for TeX, which would run their labels."""
    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context({**defaults, **_STYLE}), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # of glyphs that only the reader's fonts need to have
        yield


def _draw(
    title: str, x: str, y: str, paint: Callable[[Any], None], size: tuple[float, float] = (3.3, 3.0), **margins: float
) -> Plot:
    """Margins are in inches. They are fixed, because fitting them would cost more than all the drawing."""
    with _house_style():
        figure, (width, height) = Figure(figsize=size), size
        left, bottom = margins.get("left", 0.62), margins.get("bottom", 0.5)
        axes = figure.add_axes((left / width, bottom / height, 1 - (left + 0.15) / width, 1 - (bottom + 0.2) / height))
        axes.set(xlabel=x, ylabel=y)
        axes.locator_params(nbins=5)
        paint(axes)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Plot(title, svg.getvalue(), wide=width > 5)


def _legend(axes: Any, handles: Sequence[Any], names: Sequence[object], where: str = "best") -> None:
    if len(names) > 1:
        axes.legend(handles, [_label(name, 22) for name in names], loc=where)


def _thinned(x: Array, y: Array) -> Curve:
    """A curve's points at even distances along it."""
    along = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _MOST_POINTS))).clip(max=len(x) - 1)
    kept = np.unique(np.concatenate([kept, (kept - 1).clip(0)]))
    return x[kept], y[kept]


def curves(title: str, x: str, y: str, lines: Mapping[Any, Curve], *, diagonal: bool, dots: bool = False) -> Plot:
    """Lines in the unit square."""

    def paint(axes: Any) -> None:
        if diagonal:
            axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.8, linestyle="--")
        style = {"marker": "o" if dots else "", "markersize": 3.5, "linewidth": 1.4}
        handles = [axes.plot(*(line if dots else _thinned(*line)), **style)[0] for line in lines.values()]
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        _legend(axes, handles, list(lines), "upper left" if dots else "lower right" if diagonal else "lower left")

    return _draw(title, x, y, paint)


def matrix(title: str, counts: Array, names: Sequence[object]) -> Plot:
    """A confusion matrix, shaded by the share of each row."""
    shares, size = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300), len(names)
    labels = [_label(name, 11) for name in names]
    room = 0.4 + 0.075 * max(map(len, labels))
    upright = size * max(map(len, labels)) > 24

    def paint(axes: Any) -> None:
        edges = np.arange(size + 1) - 0.5
        axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1.15)
        axes.invert_yaxis()
        axes.set_xticks(range(size), labels, rotation=90 * upright)
        axes.set_yticks(range(size), labels)
        axes.tick_params(length=0, labelsize=min(9, 130 / size))
        for (row, column), count in np.ndenumerate(counts if size <= 8 else counts[:0]):
            text = f"{count:,}" if counts.dtype.kind == "i" else f"{count:.3g}"
            style = {"color": "white" if shares[row, column] > 0.6 else "black", "ha": "center", "va": "center"}
            axes.text(column, row, text, fontsize=min(10, 220 / size / max(len(text), 3)), **style)

    return _draw(title, "predicted", "target", paint, left=room, bottom=room if upright else 0.5)


def histogram(title: str, x: str, samples: Mapping[str, Array]) -> Plot:
    """Counts on a logarithmic axis, so that the few large errors show."""
    finite = [values[np.abs(values) < 1e300].astype(np.float64) for values in samples.values()]
    low, high = min(v.min(initial=np.inf) for v in finite), max(v.max(initial=-np.inf) for v in finite)
    low, high = (low, high) if low <= high else (0.0, 0.0)
    spare = 0.0 if high - low > 1e-9 * abs(high) else max(0.5, 1e-6 * abs(high))
    edges = np.linspace(low - spare, high + spare, 31)
    counts = {name: np.histogram(values, edges)[0] for name, values in zip(samples, finite, strict=True)}
    return _draw(title, x, "examples", lambda axes: _stairs(axes, edges, counts))


def _power_labels(axis: Any) -> None:
    axis.set_major_formatter(lambda value, _: f"{value:.0e}" if not 1e-2 <= value < 1e4 else f"{value:g}")
    axis.set_minor_locator(matplotlib.ticker.NullLocator())


def _stairs(axes: Any, edges: Array, counts: Mapping[str, Array]) -> None:
    alone = len(counts) == 1
    handles = [axes.stairs(np.maximum(each, 0.5), edges, baseline=0.5, fill=alone) for each in counts.values()]
    axes.set(yscale="log", ylim=(0.6, 3 * max(1, *(each.max() for each in counts.values()))))
    _power_labels(axes.yaxis)
    _legend(axes, handles, list(counts), "upper right")


def binned(title: str, x: str, uppers: Sequence[float], counts: Mapping[str, Sequence[int]]) -> Plot:
    """Counts up to each of some doubling edges, and beyond the last."""

    def paint(axes: Any) -> None:
        _stairs(axes, np.arange(len(uppers) + 2), {name: np.array(each) for name, each in counts.items()})
        axes.set_xticks(range(1, len(uppers) + 1, 3), [f"{edge:g}" for edge in uppers[::3]])

    return _draw(title, x, "elements", paint)


def scatter(title: str, x: str, y: str, clouds: Mapping[str, Curve]) -> Plot:
    """Points about the diagonal; an even sample of them, if there are many."""

    def paint(axes: Any) -> None:
        shown = [(a[:: len(a) // 1500 + 1], b[:: len(a) // 1500 + 1]) for a, b in clouds.values()]
        handles = [axes.plot(*cloud, "o", markersize=2.5, alpha=0.5, markeredgewidth=0)[0] for cloud in shown]
        ends = [float(shown[0][0].min()), float(shown[0][0].max())]
        axes.plot(ends, ends, color=_GREY, linewidth=0.8, linestyle="--")
        _legend(axes, handles, list(clouds), "upper left")

    return _draw(title, x, y, paint)


def layers(title: str, lines: Mapping[str, Sequence[float | None]], marked: int | None) -> Plot:
    """Errors in call order, on a logarithmic axis. Zero and what is missing leave a gap."""

    def paint(axes: Any) -> None:
        values = [np.array([error or np.nan for error in line], float) for line in lines.values()]
        handles = [axes.plot(np.arange(len(line)) + 1, line, ".-", linewidth=0.8)[0] for line in values]
        if marked is not None:
            axes.axvline(marked + 1, color=_RED, linewidth=1, linestyle="--")
        if any((line > 0).any() for line in values):
            axes.set_yscale("log")
            _power_labels(axes.yaxis)
        axes.xaxis.get_major_locator().set_params(integer=True, nbins=10)
        _legend(axes, handles, list(lines))

    return _draw(title, "module, in call order", "relative error", paint, (11, 3), left=0.8)
