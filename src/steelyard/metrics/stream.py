"""One rank's batches on their way into a record."""

from __future__ import annotations

import dataclasses
import math
import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.errors import InputError
from steelyard.inputs.batch import BadValue, Batch
from steelyard.inputs.context import context_columns
from steelyard.inputs.keywords import FIELDS, Inputs
from steelyard.inputs.queue import Queue
from steelyard.inputs.staging import Staging, holds_device_tensors
from steelyard.metrics.protocol import Metric, Statistic, options_of, refuses_weights
from steelyard.record.columns import Table, common_schema, concatenate, from_column, take, to_column
from steelyard.record.context import ID, QUERY, WEIGHT
from steelyard.record.folded_ids import FoldedIds
from steelyard.record.folding import IDS, SOURCES, UNTRACKED, fold_record
from steelyard.record.merging import agree_on_facts, deduplicate
from steelyard.record.record import Record
from steelyard.record.rows import Fold, Rows, add_totals, entries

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
        if statistic._covers(known):
            found[statistic.key] = statistic, name
    return found


def _fits(rows: Rows, examples: int) -> bool:
    size = examples if rows.offsets is None else rows.offsets[-1]
    columns = rows.columns.values()
    return (
        all(isinstance(c, np.ndarray) and c.shape[:1] == (size,) for c in columns)
        and bool(columns)
        and len(rows) == examples
    )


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


class Stream:
    """Measures batches and keeps their rows, or their totals. It never communicates, and threads may share it."""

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
        asked = [statistic.reductions for statistic in statistics]
        self._reductions = None if None in asked else {name for names in asked for name in names or ()}
        if keep not in ("rows", "totals"):
            raise InputError(f'keep is "rows" or "totals", not {keep!r}')
        if keep == "totals":
            _check_folding(metrics, also)
        self.empty = Record(
            pa.table({}),
            {key: statistic.version for key, (statistic, _) in self._statistics.items()},
            {name: _describe(metric) for name, metric in metrics.items()},
            {"ignore_index": ignore_index},
            folded={} if keep == "totals" else None,
        )
        self._lock = threading.RLock()
        self.restart(self.empty)

    def restart(self, record: Record) -> None:
        """Forget everything, and go on from this record."""
        self._start = dataclasses.replace(record, table=self.empty.table)
        self._facts, self._signature = dict(record.facts), dict(record.signature)
        self._folded = None if record.folded is None else add_totals({}, record.folded)
        self._folded_ids = FoldedIds({} if self._folded is None else self._folded.pop(IDS, {}))
        self._resumed = record.table.num_rows
        self._tables: list[Table] = [record.table] if record.table.num_columns else []
        self._schema = record.table.schema if self._tables else None
        self._joined = len(self._tables)
        self._rows, self._bytes = record.table.num_rows, record.table.nbytes
        self._seen, self._edge, self._warned = len(record), _EDGE, False
        self._queue: Queue | None = None
        self._staging = Staging(self._known, self._reductions)
        self._fault: InputError | None = None
        self._first_folded = record.table[ID][0] if record.folded and record.has_ids else None

    def __getstate__(self) -> dict[str, Any]:
        """For copies, which trainers make: without the queue's mostly empty buffers."""
        with self._lock:
            self._receive(wait=True)
            self._flush()
            return {**self.__dict__, "_queue": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.RLock())

    @property
    def started(self) -> bool:
        """Whether it has taken any example."""
        return bool(self._seen or self._fault or self._staging)

    def add(self, keywords: Mapping[str, Any]) -> None:
        """Take one batch. A malformed one is refused and changes nothing; a bad value is kept for `record` to raise."""
        with self._lock:
            queue = self._queue
            if queue is not None and queue.is_plain and not self._staging and queue.offer(keywords):
                return
            if holds_device_tensors(keywords):
                self._staging.add(keywords)
                self._receive(wait=False)
                return
            inputs = Inputs.read(keywords, self._known, note_frameworks=self._eager)
            self._receive(wait=True)
            self._take(inputs)
            if self._queue is not None:
                self._queue.learn(keywords)

    def _receive(self, *, wait: bool) -> None:
        for arrival in self._staging.arrivals(wait=wait):
            with self._holding_back():
                if isinstance(arrival, InputError):
                    raise arrival
                self._take(arrival)

    @contextmanager
    def _holding_back(self) -> Iterator[None]:
        """For batches that an earlier `add` accepted: they must not vanish with an error that the caller catches."""
        try:
            yield
        except InputError as error:
            self._fault = self._fault or error

    def _take(self, inputs: Inputs) -> None:
        if not inputs.size or self._fault:
            return
        stackable = not self._eager and Queue.suits(inputs)
        queue = self._queue if stackable and self._queue is not None and self._queue.matches(inputs) else None
        if queue is not None and queue.offer(inputs.arrays):
            return
        self._flush()
        if queue is not None and queue.offer(inputs.arrays):
            return
        self._edge = max(self._edge, 2 * inputs.size)
        if self._measure(inputs) and stackable:
            self._queue = Queue(inputs)

    def _flush(self) -> None:
        if self._queue is not None and self._queue.size:
            self._edge = max(self._edge, 2 * self._queue.largest)
            with self._holding_back():
                self._measure(self._queue.drain())

    def _measure(self, inputs: Inputs) -> bool:
        """Whether any rows came of it."""
        try:
            batch = Batch(inputs, ignore_index=self._ignore_index, first=self._seen)
            if batch.size:
                self._keep(self._table_of(batch), batch.facts)
        except UnicodeEncodeError as error:
            raise InputError(f"{error.object[:60]!r} is not valid Unicode text; mend its encoding") from None
        except BadValue as error:
            self._fault = self._fault or InputError(str(error))
            return False
        self._seen += inputs.size
        if inputs.reduced:  # a device's logarithms differ from the host's in their last bits
            self._signature["class_scores"] = "reduced on the device"
        return bool(batch.size)

    def _table_of(self, batch: Batch) -> Table:
        if WEIGHT in batch:
            for name, metric in self._metrics.items():
                if refuses_weights(metric):
                    raise InputError(f"{name}: weights have no meaning here; leave out weight=, or this metric")
        columns, measured = {}, []
        for key, (statistic, name) in self._statistics.items():
            try:
                rows = statistic.measure(batch)
            except InputError as error:
                raise type(error)(f"{name}: {error}") from None
            if not (isinstance(rows, Rows) and _fits(rows, batch.size)):
                raise InputError(
                    f"{name}: {type(statistic).__name__}.measure must return Rows with one entry for each of the "
                    f"{batch.size} examples, or with offsets; batch.positions(...).rows(...) makes those"
                )
            measured.append(rows.columns)
            for column, values in rows.columns.items():
                borrowed = any(np.may_share_memory(values, array) for array in batch.inputs.arrays.values())
                columns[f"{key}.{column}"] = to_column(values.copy() if borrowed else values, rows.offsets)
        comparable = self._folded is None  # totals cannot be paired, so nothing is hashed for a comparison's sake
        return pa.table({**context_columns(batch, measured if comparable else ()), **columns})

    def _keep(self, table: Table, facts: Mapping[str, Any]) -> None:
        if self._first_folded is not None and ID in table.column_names and table[ID][0] == self._first_folded:
            raise InputError("the loaded totals hold these examples already; go on from where they end, or reset()")
        facts = agree_on_facts(self._facts, facts)
        self._schema = table.schema if self._schema is None else common_schema(self._schema, table.schema)
        self._facts, self._first_folded = dict(facts), None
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
            self._folded.setdefault(SOURCES, (os.urandom(8).hex(),))
            with self._holding_back():
                if middle.has_ids and not self._track(middle.table):
                    add_totals(self._folded, {UNTRACKED: len(middle)})
            self._resumed = min(self._resumed, edge)
            table = take(table, np.r_[:edge, table.num_rows - edge : table.num_rows])
            self._tables, self._joined, self._rows, self._bytes = [table], 0, table.num_rows, table.nbytes

    def _track(self, table: Table) -> bool:
        """Remember the ids of rows that are being folded, and return whether that was possible."""
        whole_numbers = pa.types.is_integer(table[ID].type) and QUERY not in table.column_names
        return whole_numbers and self._folded_ids.add(from_column(table[ID])[0])

    def record(self) -> Record:
        """Return everything so far in the order it came, or raise the first bad value, if there was one.

        Repeats stay in it, so that they can be judged beside the other ranks', unless the evaluation was resumed.
        """
        with self._lock:
            self._receive(wait=True)
            self._flush()
            if self._folded is not None:
                self._fold()
            if self._fault:
                raise self._fault
            folded = None if self._folded is None else add_totals({}, self._folded)
            if folded is not None and (pages := self._folded_ids.pages()):
                folded[IDS] = pages
            record = dataclasses.replace(
                self._start,
                table=concatenate(self._tables),
                facts=self._facts,
                signature=dict(self._signature),
                folded=folded,
            )
            return deduplicate(record, sort=False, resumed=self._resumed) if self._resumed else record
