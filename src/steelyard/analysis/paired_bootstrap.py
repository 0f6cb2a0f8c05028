"""The paired bootstrap: each resample takes the same examples from both sides."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from steelyard.analysis.bootstrap import RESAMPLES, Resampler, example_hashes, percentiles, resample
from steelyard.analysis.paired import LEVEL, Estimate, Interval, tango, unknown
from steelyard.analysis.values import anything_scored, values_of
from steelyard.core.protocol import Metric
from steelyard.core.rows import Rows

_METHOD = "paired bootstrap"
_WORK = 30_000_000  # entries scored on each side, over all resamples; a large set gets fewer resamples
_OVERHEAD = 3000  # what scoring a resample costs before its first entry, in entries
_FEWEST = 40
_ROUNDING = 1e-12


def _estimate(difference: float, size: float, draws: list[float], units: int, moved: int) -> Estimate:
    """The widest of three intervals, so that each covers for the others' blind spots.

    Percentiles follow a skewed metric, but need many resamples. Student's interval allows for few resamples or few
    examples. Both are too narrow when only a few of the examples `moved`; so each of those is also taken as a step up
    or down, of the size that explains the spread, and Tango's interval is scaled by that step.
    """
    from scipy.special import stdtr, stdtrit

    values = np.array([draw if math.isfinite(draw) else math.nan for draw in draws])
    low, high = percentiles(values.tolist(), LEVEL, len(draws))
    if math.isnan(low):
        return unknown(_METHOD, units)
    values = values[~np.isnan(values)]
    scale = float(np.abs(values).max()) or 1.0  # so that no square overflows
    error = scale * float((values / scale).std(ddof=1)) * math.sqrt(units / (units - 1))
    if error <= _ROUNDING * min(size, 1e3 * scale) or not moved:
        p = 1.0 if abs(difference) <= _ROUNDING * size else math.nan
        return Estimate(_METHOD, (difference, difference), p, lambda _: (difference, difference), units, spread=False)
    freedom = min(units, len(values)) - 1
    reach = float(stdtrit(freedom, (1 + LEVEL) / 2)) * error
    step = math.hypot(error, difference / math.sqrt(units)) / math.sqrt(moved)
    net = max(-moved, min(difference / step, moved))
    p = max(2 * float(stdtr(freedom, -abs(difference) / error)), math.erfc(abs(net) / math.sqrt(2 * moved)))
    below = above = reach
    if len(draws) == RESAMPLES:
        below, above = max(reach, difference - low), max(reach, high - difference)
        p = max(p, 2 * min((values <= 0).mean(), (values >= 0).mean()))

    def grown(times: float) -> Interval:
        ends = tango(times * (moved + net) / 2, times * (moved - net) / 2, times * units)
        down, up = (abs(end * units - net) * step for end in ends)
        return difference - max(below / math.sqrt(times), down), difference + max(above / math.sqrt(times), up)

    return Estimate(_METHOD, grown(1), min(float(p), 1.0), grown, units)


def paired_bootstrap(
    metrics: Mapping[str, tuple[Metric, Metric]],
    a: Rows,
    b: Rows,
    values: Mapping[str, tuple[float, float]],
    effort: float = 1.0,
) -> dict[str, Estimate]:
    """Estimates for those of the `values`, (a, b) by name, that these metrics make of the rows.

    `effort` is this call's share of the work allowed.
    """
    resampler = Resampler.of(example_hashes(a, b), a.cluster)
    units = int(resampler.copies.sum())
    if units < 2:
        return {name: unknown(_METHOD, units) for name in values}
    differs = (example_hashes(a) != example_hashes(b))[resampler.examples]
    moved = int(resampler.copies[np.bincount(resampler.kinds, differs, len(resampler.copies)) > 0].sum())
    ways = {first.takes_weights for first, _ in metrics.values()}
    entries = max(column.size for column in a.columns.values()) * (len(differs) / len(a) if all(ways) else 1)
    resamples = int(min(max(effort * _WORK / (entries + _OVERHEAD), _FEWEST), RESAMPLES))
    draws: dict[str, list[float]] = {name: [] for name in values}
    for examples, times in resampler.draws(resamples if moved or any(x != y for x, y in values.values()) else 0):
        scores: tuple[dict[str, float], dict[str, float]] = {}, {}
        for side, rows in enumerate((a, b)):
            drawn = {way: resample(rows, examples, times, as_weights=way) for way in ways}
            for name, both in metrics.items():
                own = drawn[both[0].takes_weights]
                scores[side].update(values_of(name, both[side], own if anything_scored(own) else None)[0])
        for name, found in draws.items():
            found.append(scores[1].get(name, math.nan) - scores[0].get(name, math.nan))
    return {
        name: _estimate(
            new - old, max(abs(old), abs(new)), draws[name] or [0.0, 0.0], units, moved or units * (old != new)
        )
        for name, (old, new) in values.items()
    }
