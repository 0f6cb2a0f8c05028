"""Which rows of a table of numbers are sums or means of the others. Only the numbers decide."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

FEWEST_ROWS = 5  # Fewer rows add up to the next one too often by chance.
_MOST_ROUNDING = 0.01  # A total is of the numbers as they were before the cells' format rounded them.
_MOST_ROUNDING_OF_WHOLE_NUMBERS = 5e-4
_FLOAT32_ROUNDING = 1e-6
_SAMPLE = 1000
_BLOCK = 1 << 15


@dataclass
class TotalRows:
    """Rows that hold totals. `chance` estimates how often examples would match as closely as they all do."""

    rows: list[int] = field(default_factory=list)
    run_lengths: list[int] = field(default_factory=list)  # how many rows that are not zero each one sums
    chance: float = 1.0
    accounts_for_all: bool = False  # whether every other row is in one of them


def find_totals(columns: Sequence[Floats]) -> TotalRows | None:
    """Return the rows that hold totals in every column, if there are any. An empty cell is NaN, and adds nothing.

    A sum of five or more rows counts where it ends the table or its chain of subtotals, unless examples hold the same
    numbers. Whatever else matches, such as a mean or a sum of fewer rows, counts only if chance cannot explain it.
    """
    if len(columns[0]) <= FEWEST_ROWS:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        table = _Numbers(columns)
        shortest = table.subtotals(1)
        found = [table.subtotals(FEWEST_ROWS), shortest] if shortest.rows else []
        found += [table.summary(rows) for rows in ([table.count - 2, table.count - 1], [table.count - 1], [0])]
        return max(filter(table.is_proven, found), key=lambda totals: totals.accounts_for_all, default=None)


def first_closing_row(columns: Sequence[Floats]) -> int | None:
    """Return where a table ends in sums or means of two or more rows, even if that could be chance.

    A row whose numbers a row above it has too is an example.
    """
    count = len(columns[0])
    with np.errstate(over="ignore", invalid="ignore"):
        for first in range(max(count - 2, 2), count):
            if _Numbers(columns).summary(list(range(first, count))).rows:
                is_copy = np.logical_and.reduce([column[:first] == column[first] for column in columns]).any()
                return None if is_copy else first
    return None


def _step(values: Floats) -> float:
    """Return the unit of the last decimal place that the values use."""
    values = values[~np.isnan(values)]
    return next((10.0**-places for places in range(10) if (values.round(places) == values).all()), 0.0)


def _spread(values: Floats) -> float:
    """Return the interquartile range."""
    values = values[~np.isnan(values)]
    return float(np.subtract(*np.percentile(values, [75, 25]))) if len(values) else 0.0


class _Numbers:
    """The columns in use, and how finely each is written."""

    def __init__(self, columns: Sequence[Floats]) -> None:
        self.columns, self.count = columns, len(columns[0])
        sample = self._rows(0, min(_SAMPLE, self.count - 2))
        self.steps = np.array([_step(values) for values in sample])
        # A prediction that stays close to its target matches whenever the target does, so it proves less.
        self.spreads = np.array([_spread(values) for values in sample])
        self.spreads[1:] = np.minimum(self.spreads[1:], [_spread(values - sample[0]) for values in sample[1:]])

    def _rows(self, start: int, end: int) -> Floats:
        return np.stack([column[start:end] for column in self.columns])

    def _row(self, row: int) -> Floats:
        return self._rows(row, row + 1)[:, 0]

    def _match(self, row: int, sums: Floats, count: int, divisor: Floats | float = 1.0) -> float | None:
        """Return the chance that an example is as near as this row to `sums / divisor`, or None if it is not near."""
        cells, size = self._row(row), np.abs(sums / divisor)
        gaps = np.abs(cells - sums / divisor)
        if not cells.any() or not (gaps <= _MOST_ROUNDING * size).all():
            return None
        rounding = self.steps * math.sqrt(count) / divisor
        rounding = np.where(self.steps == 1, np.minimum(rounding, _MOST_ROUNDING_OF_WHOLE_NUMBERS * size), rounding)
        allowed = rounding + np.array([_step(cell) / 2 for cell in cells[:, None]]) + _FLOAT32_ROUNDING * size
        if not (gaps <= allowed).all():
            return None
        return float(np.prod(2 * allowed / np.maximum(self.spreads, 2 * allowed)))

    def summary(self, rows: list[int]) -> TotalRows:
        """Return these first or last rows, if each is the sum or the mean of all the others."""
        others = slice(1, None) if rows == [0] else slice(rows[0])
        sums = np.array([column[others].sum() for column in self.columns])
        counts = np.full(len(sums), float(self.count - len(rows)))
        for at in np.flatnonzero(np.isnan(sums)).tolist():
            sums[at], counts[at] = np.nansum(self.columns[at][others]), np.isfinite(self.columns[at][others]).sum()
        totals = TotalRows(rows, accounts_for_all=True)
        for row in rows:
            as_sum = self._match(row, sums, self.count)
            chance = self._match(row, sums, self.count, np.maximum(counts, 1)) if as_sum is None else as_sum
            if chance is None:
                return TotalRows()
            totals.chance *= chance
            if as_sum is not None and row:
                totals.run_lengths.append(int(np.nan_to_num(self._rows(0, rows[0])).any(axis=0).sum()))
        return totals

    def subtotals(self, least: int) -> TotalRows:
        """Follow the table from the top, through runs of at least `least` rows that each end in their sum."""
        totals, start, runs, summed, repeats = TotalRows(), 0, 0, 0, 0
        running = np.zeros(len(self.columns))
        earlier: list[Floats] = []  # the sum of the examples above each run that no higher total has closed
        while (found := self._next_sum(start, least)) is not None:
            row, sums, length, chance = found
            totals.rows.append(row)
            totals.run_lengths.append(length)
            totals.chance *= chance if length > 1 else 1.0
            runs += 1
            repeats += bool((self._row(row) == self._rows(max(start, row - _SAMPLE), row).T).all(axis=1).any())
            if 2 * repeats > 20 + runs:  # These are values that recur, such as flags, and not subtotals.
                return TotalRows()
            earlier.append(running)
            running, summed, start = running + sums, summed + length, row + 1
            while start < self.count and (chance_above := self._higher_total(start, running, earlier)) is not None:
                totals.rows.append(start)
                totals.run_lengths.append(summed if len(earlier) == 1 else 0)
                totals.chance *= chance_above
                start += 1
        totals.accounts_for_all = start == self.count
        return totals

    def _higher_total(self, row: int, running: Floats, earlier: list[Floats]) -> float | None:
        """Match a row with the sum of several runs, and join them in `earlier`. Return what `_match` does."""
        if row == self.count - 1:  # A sum over the whole column takes in the subtotals too.
            for times in (1, 2):
                if (chance := self._match(row, times * running, times * row)) is not None:
                    del earlier[1:]
                    return chance
        first = max(len(earlier) - 100, 0)
        near = np.isclose(running - np.array(earlier[first:]), self._row(row), _MOST_ROUNDING, 0).all(axis=1)
        for at in first + np.flatnonzero(np.asarray(near)[:-1]):
            if (chance := self._match(row, running - earlier[at], row)) is not None:
                del earlier[at + 1 :]
                return chance
        return None

    def _next_sum(self, start: int, least: int) -> tuple[int, Floats, int, float] | None:
        """Return the first row that sums the rows from `start`, with the sums, the run's length and the chance."""
        above, length, at, size = np.zeros((len(self.columns), 1)), 0, start, 32
        while at < self.count:
            block = self._rows(at, at + size)
            filled = np.nan_to_num(block) if np.isnan(block).any() else block
            not_zero = filled.any(axis=0)
            # Most blocks of a long table cannot bring the sum back within reach of one cell.
            if (np.abs(above[:, 0]) <= 2 * np.abs(filled).sum(axis=1)).all():
                sums, lengths = above + filled.cumsum(axis=1) - filled, length + not_zero.cumsum() - not_zero
                near = (np.abs(block - sums) <= _MOST_ROUNDING * np.abs(sums)).all(axis=0)
                for row in np.flatnonzero(near & not_zero & (lengths >= least)).tolist():
                    if (chance := self._match(at + row, sums[:, row], int(lengths[row]))) is not None:
                        return at + row, sums[:, row], int(lengths[row]), chance
            above, length = above + filled.sum(axis=1, keepdims=True), length + int(not_zero.sum())
            at, size = at + size, min(4 * size, _BLOCK)
        return None

    def is_proven(self, totals: TotalRows) -> bool:
        """Return whether these rows cannot plausibly be examples."""
        if not totals.rows:
            return False
        examples = np.delete(self._rows(0, self.count), totals.rows, axis=1)
        if np.nan_to_num(examples).any(axis=0).sum() < FEWEST_ROWS:
            return False
        largest = max(map(self._row, totals.rows), key=lambda cells: np.abs(cells).sum())
        if (examples == largest[:, None]).all(axis=0).any():
            return False
        if totals.accounts_for_all and max(totals.run_lengths, default=0) >= FEWEST_ROWS:
            return True
        if not totals.accounts_for_all and sum(totals.run_lengths) < FEWEST_ROWS:
            return False
        stands_out = (np.abs(largest) > np.abs(np.nan_to_num(examples)).max(axis=1)).all()
        return totals.chance * (0.05 if stands_out else 1.0) < 1e-3 / math.sqrt(self.count)
