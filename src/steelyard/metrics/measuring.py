"""Measuring a batch: from its inputs to the record of its examples."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from steelyard.errors import InputError, option
from steelyard.inputs.batch import BadValue, Batch
from steelyard.inputs.context import context_columns
from steelyard.inputs.keywords import FIELDS, Inputs, is_uneven
from steelyard.metrics.protocol import Metric, Statistic, options_of, refuses_weights
from steelyard.record.columns import AS_SEQUENCES, Column, to_column
from steelyard.record.context import WEIGHT
from steelyard.record.record import Record
from steelyard.record.rows import Fold, Rows, entries
from steelyard.record.sequences import LIST_SHAPE, REFUSED_AS_COLUMNS, VARIES

_Reading: TypeAlias = tuple[dict[str, Rows], dict[str, Any]]  # each statistic's rows by its key, and the facts noted


class Measurer:
    """Applies the statistics of some metrics, and those in `also`, to batches. It keeps nothing of a batch.

    Attributes:
        empty: the record of no examples, which says what is measured.
        keywords: the keywords that a batch may have.
        reductions: all that the statistics need of class scores, or None if one of them needs every score.
        eager: whether any statistic must see each batch as it comes.
        dict_keys: what the statistics read of an example's dict, if each of them says so; or else empty.
    """

    def __init__(self, metrics: Mapping[str, Metric], also: Sequence[Statistic], ignore_index: Any, keep: str) -> None:
        self._metrics, self._ignore_index = metrics, ignore_index
        for metric in metrics.values():
            metric.require_options()
        self._statistics = _distinct_statistics(metrics, also)
        if keep not in ("rows", "totals"):
            raise InputError(f'keep is "rows" or "totals", not {keep!r}')
        if keep == "totals":
            _check_folding(metrics, also)
        statistics = [statistic for statistic, _ in self._statistics.values()]
        self.keywords = FIELDS.union(*(statistic.fields for statistic in statistics))
        asked = [statistic.reductions for statistic in statistics]
        self.reductions = None if None in asked else {name for names in asked for name in names or ()}
        self.eager = any(statistic.eager for statistic in statistics)
        keys = [statistic.dict_keys for statistic in statistics]
        self.dict_keys = frozenset(key for own in keys for key in own if all(keys))
        self.empty = Record(
            pa.table({}),
            {statistic.key: statistic.version for statistic in statistics},
            {name: _describe(metric) for name, metric in metrics.items()},
            {"ignore_index": ignore_index},
            folded={} if keep == "totals" else None,
        )

    def measure(self, inputs: Inputs, first: int) -> Record:
        """Return the record of a batch, which comes after `first` other examples."""
        try:
            with closing(Batch(inputs, ignore_index=self._ignore_index, first=first)) as batch:
                return self._record_of(batch, first)
        except UnicodeEncodeError as error:
            raise InputError(f"{error.object[:60]!r} is not valid Unicode text; mend its encoding") from None

    def _record_of(self, batch: Batch, first: int) -> Record:
        inputs = batch.inputs
        common = {**self.empty.facts, **_list_shape(inputs)}
        if not batch.size:
            return dataclasses.replace(self.empty, facts=common)
        for name, metric in self._metrics.items() if WEIGHT in batch else ():
            if refuses_weights(metric):
                raise InputError(f"{name}: weights have no meaning here; leave out {option('weight')}, or this metric")
        for name, metric in self._metrics.items() if inputs.missing else ():
            if metric.target_kind not in ("classes", "numbers"):
                raise InputError(f"{name}: missing= is for metrics of classes and numbers; pass mask= in its place")
        (rows, facts), as_sequences = self._readings(batch, first)
        eager_rows, eager_facts = self._read(batch, eager=True)
        rows, common = rows | eager_rows, common | eager_facts
        # Totals cannot be compared in pairs, so nothing is hashed for a comparison's sake.
        measured = [own.columns for own in rows.values()] if self.empty.folded is None else []
        columns = context_columns(batch, measured) | _columns_of(rows, inputs)
        if as_sequences is not None:
            columns |= _columns_of(as_sequences[0], inputs, prefix=AS_SEQUENCES)
            facts[AS_SEQUENCES] = common | as_sequences[1]
        # A device's logarithms differ from the host's in their last bits.
        signature = {"class_scores": "reduced on the device"} if inputs.reduced else {}
        return dataclasses.replace(self.empty, table=pa.table(columns), facts=common | facts, signature=signature)

    def _readings(self, batch: Batch, first: int) -> tuple[_Reading, _Reading | None]:
        """Measure a batch as its shapes suggest, and again as sequences if only the whole set can tell which is right.

        See `record.sequences`, which chooses between the two.
        """
        try:
            reading = self._read(batch)
        except InputError as error:
            if isinstance(error, BadValue) or (as_sequences := self._read_as_sequences(batch, first)) is None:
                raise
            return (as_sequences[0], {**as_sequences[1], REFUSED_AS_COLUMNS: str(error)}), None
        return reading, self._read_as_sequences(batch, first)

    def _read_as_sequences(self, batch: Batch, first: int) -> _Reading | None:
        """Measure lists of equal length as ragged ones, if a statistic took them for columns and that can be done."""
        inputs = batch.inputs
        if not (batch.assumed_columns and inputs.target_is_lists):
            return None
        present = {**inputs.present, "target": np.ones(inputs.arrays["target"].shape[:2], bool)}
        ragged = Batch(dataclasses.replace(inputs, present=present), ignore_index=self._ignore_index, first=first)
        try:
            with closing(ragged):
                return self._read(ragged)
        except InputError:
            return None

    def _read(self, batch: Batch, *, eager: bool = False) -> _Reading:
        """Apply the eager statistics, which may run a user's function and so see a batch only once, or the others."""
        found = {}
        batch.facts.clear()
        for key, (statistic, name) in self._statistics.items():
            if statistic.eager != eager:
                continue
            try:
                found[key] = statistic.measure(batch)
            except InputError as error:
                raise type(error)(f"{name}: {error}") from None
            if not _are_rows_of(found[key], batch.size):
                raise InputError(
                    f"{name}: {type(statistic).__name__}.measure must return Rows with one entry for each of the "
                    f"{batch.size} examples, or with offsets; batch.positions(...).rows(...) makes those"
                )
        return found, dict(batch.facts)


def _distinct_statistics(metrics: Mapping[str, Metric], also: Sequence[Statistic]) -> dict[str, tuple[Statistic, str]]:
    """Return each distinct statistic by its key, with the name of the first metric that uses it."""
    found: dict[str, tuple[Statistic, str]] = {}
    for name, statistic in [*((name, m.statistic) for name, m in metrics.items()), *((s.key, s) for s in also)]:
        known, other = found.setdefault(statistic.key, (statistic, name))
        if known != statistic:
            raise InputError(f"{other} and {name} measure different things under one name; give each its own name=")
        if statistic.covers(known):
            found[statistic.key] = statistic, name
    return found


def _check_folding(metrics: Mapping[str, Metric], also: Sequence[Statistic]) -> None:
    if need_rows := [name for name, m in metrics.items() if not m.folds] + [s.key for s in also if not s.folds]:
        raise InputError(f'{", ".join(need_rows)}: needs every row, which keep="totals" does not hold; use keep="rows"')
    known: dict[tuple[str, str], Fold] = {}
    for name, metric in metrics.items():
        for fold in (entries, *metric.folds):
            if known.setdefault((metric.statistic.key, fold.__name__), fold) != fold:
                raise InputError(
                    f"{name}: totals are kept by their fold's name, and {fold.__name__} is taken; rename it"
                )


def _describe(metric: Metric) -> dict[str, Any]:
    options = {name: value for name, value in options_of(metric).items() if not callable(value)}
    return {"module": type(metric).__module__.partition(".")[0], "class": type(metric).__name__, "options": options}


def _list_shape(inputs: Inputs) -> dict[str, Any]:
    """Return the fact that gives the shape of each example's target, if the targets came as lists."""
    if not inputs.target_is_lists:
        return {}
    target = inputs.arrays["target"]
    if "target" in inputs.present or is_uneven(target):
        return {LIST_SHAPE: VARIES}
    return {LIST_SHAPE: target.shape[1:]}


def _are_rows_of(rows: object, examples: int) -> bool:
    if not (isinstance(rows, Rows) and rows.columns):
        return False
    size = examples if rows.offsets is None else rows.offsets[-1]
    fit = all(isinstance(column, np.ndarray) and column.shape[:1] == (size,) for column in rows.columns.values())
    return fit and len(rows) == examples


def _columns_of(measured: Mapping[str, Rows], inputs: Inputs, prefix: str = "") -> dict[str, Column]:
    """Return the statistics' rows as named columns, which share no memory with the inputs."""
    columns = {}
    for key, rows in measured.items():
        for name, values in rows.columns.items():
            borrowed = any(np.may_share_memory(values, array) for array in inputs.arrays.values())
            columns[f"{prefix}{key}.{name}"] = to_column(values.copy() if borrowed else values, rows.offsets)
    return columns
