"""One statistic's measurements of some examples: what `measure` returns and `score` reads."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from steelyard.arrays import Array

# Exact numbers under keys of text, integers, or tuples of them. Totals of disjoint examples add, key by key.
Totals: TypeAlias = dict[Any, Any]
Fold: TypeAlias = Callable[["Rows"], Totals]
Result = TypeVar("Result")

PARTIAL = "this is only a part of the set"  # a fact: what only the whole set can settle is then not refused
BY_RANK = "the rows are in the order of the ranks"  # a fact: without ids, the order of the set is lost
UNIT = "unit"  # a fact: what the rows are of, in messages, if not examples
_BLOCK = 1 << 16  # examples folded at a time, so that the scratch memory stays in the cache


class Largest(float):
    """A total that keeps the larger of two, where others add."""

    def __add__(self, other: float) -> Largest:
        return Largest(max(float(self), float(other)))


def add_totals(into: Totals, more: Mapping[Any, Any]) -> Totals:
    """Add `more` to `into`, in place, through nested dicts too."""
    for key, value in more.items():
        if type(value) is not int and isinstance(value, Mapping):  # the second test is slow, and most are counts
            add_totals(into.setdefault(key, {}), value)
        else:
            into[key] = into[key] + value if key in into else value
    return into


def entries(rows: Rows) -> Totals:
    """Count the entries. Every statistic is folded by this too, which tells whether anything was scored."""
    return {"count": len(next(iter(rows.columns.values()), ()))}


def offsets_of(lengths: Array) -> Array:
    """Return where each of some consecutive runs starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


@dataclass(frozen=True, eq=False)
class Rows:
    """Named columns with one entry for each example, or several.

    Attributes:
        columns: arrays whose first axis runs over the entries.
        offsets: example i has the entries from offsets[i] up to offsets[i + 1]. None means one each.
        weight: one for each example, or None. A bootstrap passes how often it drew the example here, as integers.
        query: for each example, a number that the examples of one query share; or None.
        cluster: likewise, for examples that are resampled together.
        facts: what held for every batch, such as the number of classes.
        folded: by the fold's name, the totals of further examples, whose rows were not kept.
    """

    columns: Mapping[str, Array]
    offsets: Array | None = None
    weight: Array | None = None
    query: Array | None = None
    cluster: Array | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    folded: Mapping[str, Totals] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def __len__(self) -> int:
        """Return the number of examples."""
        return len(next(iter(self.columns.values()))) if self.offsets is None else len(self.offsets) - 1

    def spread(self, values: Array) -> Array:
        """Repeat each example's value for each of the example's entries."""
        return values if self.offsets is None else np.repeat(values, np.diff(self.offsets), axis=0)

    @cached_property
    def entry_weight(self) -> Array | None:
        """The weight of each entry, or None."""
        return None if self.weight is None else self.spread(self.weight)

    @cached_property
    def _totals(self) -> dict[Fold, Totals]:
        return {}

    def totals(self, fold: Fold) -> Totals:
        """Return the fold's totals over all examples, kept or not. Metrics that share a fold pay for it once."""
        if fold not in self._totals:
            totals = add_totals({}, self.folded.get(fold.__name__, {}))
            start = 0
            while not start or start < len(self):
                size = _BLOCK + 64 * len(totals)  # adding dicts of many keys must stay a small part of the work
                add_totals(totals, fold(self._block(start, size)))
                start += size
            self._totals[fold] = totals
        return self._totals[fold]

    def _block(self, start: int, size: int) -> Rows:
        if not start and len(self) <= size:
            return self
        examples = chosen = slice(start, start + size)
        offsets = None if self.offsets is None else self.offsets[start : start + size + 1]
        if offsets is not None:
            chosen, offsets = slice(offsets[0], offsets[-1]), offsets - offsets[0]
        columns = {name: column[chosen] for name, column in self.columns.items()}
        return Rows(columns, offsets, None if self.weight is None else self.weight[examples], facts=self.facts)

    def take(self, examples: Array, weight: Array | None = None) -> Rows:
        """Return the examples at these indices, with their weights multiplied by `weight`."""
        chosen, offsets = examples, None
        if self.offsets is not None:
            lengths = self.offsets[examples + 1] - self.offsets[examples]
            offsets = offsets_of(lengths)
            chosen = np.arange(offsets[-1]) + np.repeat(self.offsets[examples] - offsets[:-1], lengths)
        if self.weight is not None:
            weight = self.weight[examples] if weight is None else self.weight[examples] * weight
        return dataclasses.replace(
            self,
            columns={name: column[chosen] for name, column in self.columns.items()},
            offsets=offsets,
            weight=weight,
            query=None if self.query is None else self.query[examples],
            cluster=None if self.cluster is None else self.cluster[examples],
            folded={},
        )


def once_for_rows(function: Callable[[Rows], Result]) -> Callable[[Rows], Result]:
    """Remember the function's result for as long as its argument lives. The result must not hold that argument."""
    results: WeakKeyDictionary[Rows, Result] = WeakKeyDictionary()

    @functools.wraps(function)
    def remembering(rows: Rows) -> Result:
        if rows not in results:
            results[rows] = function(rows)
        return results[rows]

    return remembering
