"""One rank's batches on their way into a record."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.core.batch import BadValue, Batch
from steelyard.core.columns import Table, common_schema, concatenate, take, to_column
from steelyard.core.context import ID, WEIGHT, context_columns
from steelyard.core.folding import fold_record
from steelyard.core.inputs import FIELDS, Inputs
from steelyard.core.merging import agree_on_facts
from steelyard.core.protocol import Metric, Statistic, options_of
from steelyard.core.record import Record
from steelyard.core.rows import add_totals
from steelyard.errors import InputError

_QUEUE_BYTES = 1 << 20  # small batches wait until they fill this much, and are measured as one
_LOOSE_TABLES = 256  # small tables are joined when there are this many
_EDGE = 1024  # with totals, at least this many rows stay at each end of the stream, where samplers put their repeats
_FOLD_ROWS, _FOLD_BYTES = 1 << 16, 1 << 24


def _shared_statistics(metrics: Mapping[str, Metric], also: Sequence[Statistic]) -> dict[str, tuple[Statistic, str]]:
    """Each distinct statistic by its key, with the first name that it serves."""
    found: dict[str, tuple[Statistic, str]] = {}
    for name, statistic in [*((name, m.statistic) for name, m in metrics.items()), *((s.key, s) for s in also)]:
        known, other = found.setdefault(statistic.key, (statistic, name))
        if known != statistic:
            raise InputError(f"{other} and {name} measure different things under one name; give each its own name=")
    return found


def _describe(metric: Metric) -> dict[str, Any]:
    options = {name: value for name, value in options_of(metric).items() if not callable(value)}
    return {"module": type(metric).__module__.partition(".")[0], "class": type(metric).__name__, "options": options}


class Stream:
    """Measures batches and keeps their rows, or their totals. It never communicates."""

    def __init__(
        self,
        metrics: Mapping[str, Metric],
        also: Sequence[Statistic],
        *,
        ignore_index: Any = None,
        keep: str = "rows",
        budget: float = math.inf,
    ) -> None:
        self._metrics, self._ignore_index, self._budget = metrics, ignore_index, budget
        self._statistics = _shared_statistics(metrics, also)
        statistics = [statistic for statistic, _ in self._statistics.values()]
        self._known = FIELDS.union(*(statistic.fields for statistic in statistics))
        self._eager = any(statistic.eager for statistic in statistics)
        if keep not in ("rows", "totals"):
            raise InputError(f'keep is "rows" or "totals", not {keep!r}')
        need_rows = [name for name, m in metrics.items() if not m.folds] + [s.key for s in also if not s.folds]
        if keep == "totals" and need_rows:
            raise InputError(
                f'{", ".join(need_rows)}: needs every row, which keep="totals" does not hold; use keep="rows"'
            )
        self.empty = Record(
            pa.table({}),
            {key: statistic.version for key, (statistic, _) in self._statistics.items()},
            {name: _describe(metric) for name, metric in metrics.items()},
            {"ignore_index": ignore_index},
            folded={} if keep == "totals" else None,
        )
        self.restart(self.empty)

    def restart(self, record: Record) -> None:
        """Forget everything, and go on from this record."""
        self._start = dataclasses.replace(record, table=self.empty.table)
        self._facts = dict(record.facts)
        self._folded = None if record.folded is None else add_totals({}, record.folded)
        self._tables: list[Table] = [record.table] if record.table.num_columns else []
        self._schema = record.table.schema if self._tables else None
        self._joined = len(self._tables)
        self._rows, self._bytes = record.table.num_rows, record.table.nbytes
        self._seen, self._edge, self._warned = len(record), _EDGE, False
        self._layout: object = None
        self._like = Inputs({})
        self._queue: list[list[Array]] = []
        self._queued_bytes = 0
        self._fault: InputError | None = None

    @property
    def started(self) -> bool:
        """Whether it has taken any example."""
        return bool(self._seen or self._fault)

    def add(self, keywords: Mapping[str, Any]) -> None:
        """Take one batch. A malformed one is refused and changes nothing; a bad value is kept for `record` to raise."""
        inputs = Inputs.read(keywords, self._known, note_frameworks=self._eager)
        if not inputs.size or self._fault:
            return
        arrays = inputs.arrays
        layout = ([(name, a.shape[1:], a.dtype) for name, a in arrays.items()], inputs.classes, inputs.multilabel)
        size = sum([array.nbytes for array in arrays.values()])
        # A batch laid out like one that was measured can have nothing wrong with it but its values.
        if layout == self._layout and size <= _QUEUE_BYTES // 4 and not inputs.present:
            self._queue.append([array.copy() for array in arrays.values()])
            self._queued_bytes += size
            if self._queued_bytes >= _QUEUE_BYTES:
                self._flush()
        else:
            self._flush()
            self._edge = max(self._edge, 2 * inputs.size)
            if (
                self._measure(inputs)
                and not (self._eager or inputs.present)
                and all(a.dtype.kind != "O" for a in arrays.values())
            ):
                self._layout, self._like = (
                    layout,
                    Inputs(dict.fromkeys(arrays, np.empty(0)), 0, inputs.classes, inputs.multilabel),
                )

    def _flush(self) -> None:
        if self._queue:
            queue, self._queue, self._queued_bytes = self._queue, [], 0
            self._edge = max(self._edge, *(2 * len(arrays[0]) for arrays in queue))
            arrays = dict(zip(self._like.arrays, map(np.concatenate, zip(*queue, strict=True)), strict=True))
            try:
                self._measure(dataclasses.replace(self._like, arrays=arrays, size=sum(len(a[0]) for a in queue)))
            except InputError as error:  # these batches were accepted, so they must not vanish with the error
                self._fault = self._fault or error

    def _measure(self, inputs: Inputs) -> bool:
        """Whether any rows came of it."""
        try:
            batch = Batch(inputs, ignore_index=self._ignore_index, first=self._seen)
            if batch.size:
                self._keep(self._table_of(batch), batch.facts)
        except BadValue as error:
            self._fault = self._fault or InputError(str(error))
            return False
        self._seen += inputs.size
        return bool(batch.size)

    def _table_of(self, batch: Batch) -> Table:
        if WEIGHT in batch:
            for name, metric in self._metrics.items():
                if not metric.takes_weights and WEIGHT not in metric.statistic.fields:
                    raise InputError(f"{name}: weights have no meaning here; leave out weight=, or this metric")
        columns = {}
        for key, (statistic, name) in self._statistics.items():
            try:
                rows = statistic.measure(batch)
            except InputError as error:
                raise type(error)(f"{name}: {error}") from None
            for column, values in rows.columns.items():
                borrowed = any(np.may_share_memory(values, array) for array in batch.inputs.arrays.values())
                columns[f"{key}.{column}"] = to_column(values.copy() if borrowed else values, rows.offsets)
        return pa.table({**context_columns(batch), **columns})

    def _keep(self, table: Table, facts: Mapping[str, Any]) -> None:
        facts = agree_on_facts(self._facts, facts)
        self._schema = table.schema if self._schema is None else common_schema(self._schema, table.schema)
        self._facts = dict(facts)
        self._tables.append(table)
        self._rows, self._bytes = self._rows + table.num_rows, self._bytes + table.get_total_buffer_size()
        if len(self._tables) - self._joined >= _LOOSE_TABLES:
            self._tables[self._joined :] = [concatenate(self._tables[self._joined :]).combine_chunks()]
            self._joined += 1
        if self._folded is not None:
            if self._rows >= 3 * self._edge and (self._rows >= _FOLD_ROWS or self._bytes >= _FOLD_BYTES):
                self._fold()
        elif self._bytes > self._budget and not self._warned:
            self._warned = True
            warnings.warn(
                f"the evaluator's rows take {self._bytes / 2**20:,.0f} MB, which is past its budget; "
                'keep="totals" needs constant memory, and budget= moves this warning',
                RuntimeWarning,
                stacklevel=5,
            )

    def _fold(self) -> None:
        table = concatenate(self._tables)
        edge = self._edge if ID in table.column_names else 0
        if self._folded is not None and table.num_rows > 2 * edge:
            middle = Record(table.slice(edge, table.num_rows - 2 * edge), self.empty.statistics, facts=self._facts)
            add_totals(self._folded, fold_record(middle, self._metrics.values()))
            table = take(table, np.r_[:edge, table.num_rows - edge : table.num_rows])
            self._tables, self._joined, self._rows, self._bytes = [table], 0, table.num_rows, table.nbytes

    def record(self) -> Record:
        """Everything so far, in the order it came, with its repeats. Raises the first bad value, if there was one."""
        self._flush()
        if self._fault:
            raise self._fault
        if self._folded is not None:
            self._fold()
        folded = None if self._folded is None else add_totals({}, self._folded)
        return dataclasses.replace(self._start, table=concatenate(self._tables), facts=self._facts, folded=folded)
