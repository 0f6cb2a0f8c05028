"""Measuring a candidate and a baseline against a golden."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.formats import format_of
from steelyard.parity.measures import EDGES, Element, Errors, Finding, Measures
from steelyard.parity.measuring import chunks, clusters
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.scan import Scan
from steelyard.parity.measuring.sums import WORST, ErrorSums


@dataclass(frozen=True)
class _Tensors:
    candidate: Array
    baseline: Array | None
    golden: Array

    def at(self, position: int) -> Element:
        index = tuple(int(place) for place in np.unravel_index(position, self.candidate.shape))
        baseline = None if self.baseline is None else _text(self.baseline[index])
        return Element(index, _text(self.candidate[index]), baseline, _text(self.golden[index]))

    def pieces(self) -> Iterator[tuple[int, Array, Array]]:
        for start, stop in chunks.spans(self.candidate.size):
            yield start, chunks.read(self.candidate, start, stop), chunks.read(self.golden, start, stop)


def measure_tensor(
    name: str,
    candidate: Array,
    baseline: Array | None,
    golden: Array,
    *,
    tolerances: tuple[tuple[float, ...], ...] = (),
    threads: int | None = None,
    scanner: type[Scan] = Scan,
) -> Measures:
    """Measure one tensor for every policy. Also count the elements outside each (atol, rtol) given."""
    sides = _Tensors(candidate, baseline, golden)
    dtype = candidate.dtype.name
    known = Measures(name, dtype, candidate.shape, golden.dtype.name, _mismatch(sides), baseline is not None)
    if known.mismatch or candidate.size == 0:
        return known
    form = format_of(dtype)
    if form is None:
        return _measure_exact(known, sides)
    measures = _measure_floats(known, sides, scanner(candidate, baseline, golden, form), threads)
    for pair in tolerances:
        found, worst, _, places = _search(sides, functools.partial(_outside, pair, form.overflow))
        if found and not measures.tolerances:
            measures = dataclasses.replace(measures, worst=worst, clusters=places)
        outside = (*measures.outside, found.count if found else 0)
        measures = dataclasses.replace(measures, tolerances=(*measures.tolerances, pair), outside=outside)
    return measures


def _outside(tolerance: tuple[float, ...], overflow: float, x: Array, g: Array) -> Array:
    atol, rtol = tolerance
    wide = np.complex128 if x.dtype.kind == "c" else np.float64
    x, g = x.astype(wide), g.astype(wide)
    size = np.abs(g)
    return np.where(np.isfinite(x) & (size < overflow), np.abs(x - g) - (atol + rtol * size), 0)


def _text(value: Any) -> str:
    item = value.item()
    return f"{item:.9g}" if isinstance(item, float | complex) and value.dtype.itemsize < 8 else str(item)


def _mismatch(sides: _Tensors) -> str | None:
    x, b, g = sides.candidate, sides.baseline, sides.golden
    for word, other in (("golden", g), ("baseline", b)):
        if other is not None and other.shape != x.shape:
            return f"shapes differ: the candidate is {list(x.shape)}, the {word} {list(other.shape)}"
    if b is not None and b.dtype.name != x.dtype.name and not b.dtype.kind == x.dtype.kind == "U":
        return f"dtypes differ: the candidate is {x.dtype.name}, the baseline {b.dtype.name}"
    if (g.dtype.kind == "c" and x.dtype.kind != "c") or (g.dtype.kind == "U") != (x.dtype.kind == "U"):
        return f"dtypes differ: the candidate is {x.dtype.name}, the golden {g.dtype.name}"
    return None


def _measure_floats(known: Measures, sides: _Tensors, scan: Scan, threads: int | None) -> Measures:
    totals = scan.run(threads)
    judged, rows = scan.size - totals.non_finite.left_out, min(int(totals.golden[t.LIVE_ROWS]), scan.most_rows)
    with np.errstate(all="ignore"):
        candidate, baseline = (_errors(totals, side, judged, scan.gain) for side in (t.OURS, t.THEIRS))
    places = _clusters(scan, totals, candidate, baseline, known.shape)
    kinds = totals.non_finite.kinds
    if "not_finite" in kinds:
        lost = (at + np.flatnonzero(~np.isfinite(x) & np.isfinite(g)) for at, x, g in sides.pieces())
        placed = (place for place in places if "none in" not in place)  # the gap may be those very values
        places = (*clusters.describe(lost, known.shape, "values are not finite"), *placed)
    return dataclasses.replace(
        known,
        equals_baseline=known.has_baseline and not totals.differs,
        judged=judged,
        live=int(totals.golden[t.LIVE]),
        rows=rows,
        golden_rms=math.sqrt(totals.golden[t.GOLDEN_SQUARE] / max(judged, 1)) / scan.gain,
        rounding_units=math.sqrt(totals.golden[t.STEP_SQUARE] / 12 / max(totals.golden[t.LIVE], 1)),
        evenness=float(2 * totals.golden[t.SHARE] / max(totals.golden[t.LIVE], 1)),
        candidate=candidate,
        baseline=baseline,
        findings={kind: Finding(count, sides.at(first)) for kind, (count, first) in kinds.items()},
        worst=tuple(map(sides.at, dict.fromkeys(position // scan.parts for position in totals.worst))),
        clusters=places,
    )


def _clusters(scan: Scan, totals: ErrorSums, ours: Errors, theirs: Errors, shape: tuple[int, ...]) -> tuple[str, ...]:
    """Describe where the errors lie that exceed a step and twice the baseline's largest, or else the largest ones."""
    notable, largest = 2 * max(theirs.max_units, 1.0), ours.max_units / 4
    for bound in (notable, largest) if largest > 2 * notable else (notable,):
        chosen = [span for span, top in zip(scan.spans, totals.chunk_maxima, strict=True) if top > bound]
        # To list most of a large tensor would take longer than all the measuring.
        if chosen and sum(ours.histogram[np.searchsorted(EDGES, bound) + 1 :]) <= max(0.6 * scan.size, chunks.CHUNK):
            positions = (np.unique(scan.beyond(span, bound)) for span in chosen)
            what = "errors stand out most" if bound > notable else "errors stand out"
            if places := clusters.describe(positions, shape, what):
                return places
    return ()


def _errors(totals: ErrorSums, side: int, judged: int, gain: float) -> Errors:
    sums, peaks, golden = totals.sums[side], totals.peaks[side], totals.golden
    count, live, large = max(judged, 1), max(golden[t.LIVE], 1), max(golden[t.LARGE], 1)
    bias, square = sums[t.LEAN] / live, sums[t.UNIT_SQUARE] / live
    between_rows = sums[t.LEAN_SQUARE] - 2 * bias * sums[t.LEAN_LIVE] + bias**2 * golden[t.LIVE_SQUARE]
    between_rows *= golden[t.LIVE_ROWS] / max(golden[t.LIVE_ROWS] - 1, 1)
    over = [judged, *sums[t.OVER_EDGE :], 0]
    values = {
        "rms_units": np.sqrt(square),
        "max_units": peaks[t.MAX_UNITS],
        "bias_units": bias,
        "bias_error": np.sqrt(max((square - bias**2) / live, between_rows / live**2, 0)),
        "mean_excess": max(sums[t.EXCESS] - peaks[t.MAX_EXCESS], 0) / live,
        "max_stray": peaks[t.MAX_STRAY],
        "max_lone": peaks[t.MAX_LONE],
        "max_ulps": peaks[t.MAX_ULPS],
        "mean_ulps": sums[t.ULPS] / count,
        "cosine": min(sums[t.DOT] / np.sqrt(sums[t.NORM]) / np.sqrt(golden[t.GOLDEN_SQUARE]), 1.0),
        "max_absolute": peaks[t.MAX_ABSOLUTE] / gain,
        "rmse": np.sqrt(sums[t.SQUARE] / count) / gain,
        "max_relative": peaks[t.MAX_RELATIVE],
        "mean_relative": sums[t.RELATIVE] / count,
        "balance": sums[t.BALANCE] / count,
        "large_rmse": np.sqrt(sums[t.LARGE_SQUARE] / large) / gain,
        "large_max_relative": peaks[t.MAX_LARGE_RELATIVE],
        "large_mean_relative": sums[t.LARGE_RELATIVE] / large,
    }
    return Errors(
        inexact=int(sums[t.INEXACT]),
        truncated=int(sums[t.TRUNCATED]),
        small_wrong=int(sums[t.SMALL_WRONG]),
        histogram=tuple(int(over[place] - over[place + 1]) for place in range(len(over) - 1)),
        **{key: float(value) for key, value in values.items()},
    )


def _measure_exact(known: Measures, sides: _Tensors) -> Measures:
    found, worst, largest, places = _search(sides, _distance)
    same = sides.baseline is not None and all(
        np.array_equal(x, b) for _, x, b in _Tensors(sides.candidate, None, sides.baseline).pieces()
    )
    return dataclasses.replace(
        known,
        equals_baseline=same,
        judged=sides.candidate.size,
        findings={"unequal": found} if found else {},
        max_difference=largest,
        worst=worst,
        clusters=places,
    )


def _distance(x: Array, g: Array) -> Array:
    """Return abs(x - g) for integers, with no wrapping and no loss of the low bits of 64-bit values."""
    if x.dtype.kind == "U":
        return np.where(x == g, 0.0, np.inf)
    if g.dtype.kind not in "iub":
        return np.where(np.isnan(g), np.inf, np.abs(x - g.astype(np.float64)))
    distance = np.zeros(len(x))
    unequal = x != g
    exact = np.int64 if max(x.itemsize, g.itemsize) < 8 else object
    distance[unequal] = np.abs(x[unequal].astype(exact) - g[unequal].astype(exact))
    return distance


def _search(
    sides: _Tensors, excess: Callable[[Array, Array], Array]
) -> tuple[Finding | None, tuple[Element, ...], float, tuple[str, ...]]:
    """Find the elements with a positive `excess`. Return their count, the worst, the largest excess, and where."""
    hits: list[tuple[int, int]] = []
    worst: list[tuple[float, int]] = []

    def positions() -> Iterator[Array]:
        for start, x, g in sides.pieces():
            with np.errstate(all="ignore"):
                amounts = excess(x, g)
            where = np.flatnonzero(amounts > 0)
            if len(where):
                hits.append((len(where), start + int(where[0])))
                top = where[np.argpartition(-amounts[where], min(WORST, len(where)) - 1)[:WORST]]
                worst[:] = sorted([*worst, *((-float(amounts[i]), start + int(i)) for i in top)])[:WORST]
                yield start + where

    places = clusters.describe(positions(), sides.candidate.shape)
    if not hits:
        return None, (), 0.0, ()
    found = Finding(sum(count for count, _ in hits), sides.at(hits[0][1]))
    return found, tuple(sides.at(position) for _, position in worst), -worst[0][0], places
