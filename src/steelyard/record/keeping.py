"""What an evaluation keeps of the batches that it has measured: every row, or totals and a few rows."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from steelyard.errors import InputError, warn
from steelyard.record.columns import Table, common_schema, concatenate, from_column, take
from steelyard.record.context import ID, QUERY
from steelyard.record.folded_ids import FoldedIds, check_disjoint
from steelyard.record.folding import IDS, SOURCES, UNTRACKED, fold_record
from steelyard.record.joining import join, unite_facts
from steelyard.record.merging import deduplicate
from steelyard.record.record import Record
from steelyard.record.rows import add_totals
from steelyard.record.sequences import LIST_SHAPE, VARIES, as_sequences, lengths_vary

if TYPE_CHECKING:
    from steelyard.metrics.protocol import Metric

_LOOSE_TABLES, _SMALL_BYTES = 4, 1 << 18  # this many tables are combined, while together they are this small
_EDGE = 1024  # with totals, at least this many rows stay at each end of the stream, where samplers put their repeats
_FOLD_ROWS, _FOLD_BYTES = 1 << 16, 1 << 24


class KeptRows:
    """A record that grows batch by batch, from `start` on. It warns once when its rows pass `budget` bytes."""

    def __init__(self, start: Record, budget: float = math.inf) -> None:
        self._budget, self._resumed = budget, start.table.num_rows
        self._hold(start)

    def _hold(self, record: Record) -> None:
        """Keep this record in the place of everything so far."""
        self._about = dataclasses.replace(record, table=pa.table({}))  # all but the rows
        self._tables: list[Table] = [record.table] if record.table.num_columns else []
        self._schema = record.table.schema if self._tables else None
        self._settled, self._loose_bytes = len(self._tables), 0  # the tables after the settled ones are loose
        self._rows, self._bytes = record.table.num_rows, record.table.nbytes

    def _held(self) -> Record:
        return dataclasses.replace(self._about, table=concatenate(self._tables))

    def add(self, batch: Record, largest_batch: int) -> None:
        """Append the record of one or more batches, or refuse it and change nothing if it does not fit the others.

        `largest_batch` is the size of the largest of those batches, which is as many rows as a sampler may repeat.
        """
        if self._about.facts.get(LIST_SHAPE) == VARIES:
            self._append(as_sequences(batch))
        elif lengths_vary([self._about, batch]):
            self._hold(join([self._held(), batch]))
        else:
            self._append(batch)
        if self._bytes > self._budget:
            self._budget = math.inf
            warn(
                f"the evaluator's rows take {self._bytes / 2**20:,.0f} MB, which is past its budget; "
                'keep="totals" needs constant memory, and budget= moves this warning',
                RuntimeWarning,
            )

    def _append(self, batch: Record) -> None:
        facts, table = unite_facts(self._about.facts, batch.facts), batch.table
        if table.num_columns:
            self._schema = table.schema if self._schema is None else common_schema(self._schema, table.schema)
            self._keep(table)
        self._about = dataclasses.replace(
            self._about, facts=facts, signature={**self._about.signature, **batch.signature}
        )

    def _keep(self, table: Table) -> None:
        """Add a table, and soon copy a small one into Arrow's own memory, together with those before it.

        A small array that stays on the C heap splits the gap which a batch's logits left there. The next batch's logits
        then need new memory, and the process grows by their size with each batch.
        """
        size = table.get_total_buffer_size()
        self._tables.append(table)
        self._rows += table.num_rows
        self._bytes += size
        self._loose_bytes += size
        if self._loose_bytes > _SMALL_BYTES:
            self._settled, self._loose_bytes = len(self._tables), 0
        elif len(self._tables) - self._settled >= _LOOSE_TABLES:
            self._tables[self._settled :] = [concatenate(self._tables[self._settled :]).combine_chunks()]

    def record(self) -> Record:
        """Return everything in the order it came. Repeats are dropped only if `start` had rows."""
        return self._without_resumed_repeats(self._held())

    def _without_resumed_repeats(self, record: Record) -> Record:
        return deduplicate(record, sort=False, resumed=self._resumed) if self._resumed else record


class KeptTotals(KeptRows):
    """Folds the rows into totals as they come, but for those at each end of a stream with ids, which may be repeats."""

    def __init__(self, start: Record, metrics: Mapping[str, Metric]) -> None:
        folded = add_totals({}, start.folded or {})
        self._ids = FoldedIds(folded.pop(IDS, {}))
        self._first_id = start.table[ID][0] if start.folded and start.has_ids else None
        self._metrics, self._edge = metrics, _EDGE
        self._error: InputError | None = None
        super().__init__(dataclasses.replace(start, folded=folded))

    def add(self, batch: Record, largest_batch: int) -> None:
        if batch.has_ids and self._first_id is not None and batch.table[ID][0] == self._first_id:
            raise InputError("the loaded totals hold these examples already; go on from where they end, or reset()")
        super().add(batch, largest_batch)
        if len(batch):
            self._first_id = None
        self._edge = max(self._edge, 2 * largest_batch)
        if self._rows >= 3 * self._edge and (self._rows >= _FOLD_ROWS or self._bytes >= _FOLD_BYTES):
            self._fold()

    def _fold(self) -> None:
        held = self._held()
        edge, size = self._edge if held.has_ids else 0, held.table.num_rows
        if size <= 2 * edge:
            return
        middle = dataclasses.replace(held, table=held.table.slice(edge, size - 2 * edge), folded=None)
        assert held.folded is not None
        folded = add_totals(dict(held.folded), fold_record(middle, self._metrics.values()))
        folded.setdefault(SOURCES, (os.urandom(8).hex(),))
        if held.has_ids and not self._remember_ids(middle.table):
            add_totals(folded, {UNTRACKED: len(middle)})
        self._resumed = min(self._resumed, edge)
        self._hold(dataclasses.replace(held, table=take(held.table, np.r_[:edge, size - edge : size]), folded=folded))

    def _remember_ids(self, table: Table) -> bool:
        """Remember the ids of rows that are being folded, and return whether that was possible."""
        whole_numbers = pa.types.is_integer(table[ID].type) and QUERY not in table.column_names
        try:
            return whole_numbers and self._ids.add(from_column(table[ID])[0])
        except InputError as error:  # the repeat is in the totals, so it must stand even if the caller catches it
            self._error = self._error or error
            return False

    def record(self) -> Record:
        self._fold()
        if self._error:
            raise self._error
        held = self._held()
        folded = add_totals({}, held.folded or {})
        if pages := self._ids.pages():
            check_disjoint(pages, np.unique(from_column(held.table[ID])[0]))
            folded[IDS] = pages
        return self._without_resumed_repeats(dataclasses.replace(held, folded=folded))
