"""Totals that grow batch by batch and can be scored after any batch, as suits the batches of training."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from steelyard.arrays import Array, is_float
from steelyard.inputs.batch import BadValue, Batch
from steelyard.inputs.buffering import BatchBuffer
from steelyard.inputs.keywords import OUTPUTS, Inputs, path_of
from steelyard.metrics.measuring import Measurer
from steelyard.metrics.protocol import Metric
from steelyard.record.folding import fold_record
from steelyard.record.joining import join
from steelyard.record.record import Record
from steelyard.record.rows import Fold, Rows, add_totals, entries

LEFT_OUT = "left_out"  # beside the totals: the number of examples whose outputs were NaN or infinite


class RunningTotals:
    """One rank's batches, folded into totals. It keeps no rows and no ids, so an example counts as often as it comes.

    An example that a metric refuses is left out and counted, if its outputs are not finite. Mixed precision makes such
    outputs now and then, and training goes on after them.

    Attributes:
        empty: the record of no examples.
    """

    def __init__(self, metrics: Mapping[str, Metric], ignore_index: Any) -> None:
        self._folder = folder = _Folder(metrics, ignore_index)
        self.empty = folder.empty
        self._buffer = BatchBuffer(
            folder.fold, folder.keywords, folder.reductions, folder.dict_keys, eager=folder.eager, examples=0
        )

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a copy, such as trainers make, with no batch left waiting."""
        self._buffer.flush()
        return self.__dict__

    def add(self, keywords: Mapping[str, Any]) -> None:
        """Take one batch. A malformed one is refused, and a bad value is kept for `record` to raise."""
        self._buffer.add(keywords)

    def record(self) -> Record:
        """Return the totals so far. Later batches change them in place."""
        self._buffer.flush()
        if self._buffer.error:
            raise self._buffer.error
        return self._folder.totals

    def restart(self, record: Record) -> None:
        """Forget everything, and go on from a copy of these totals."""
        self._buffer.flush()
        self._buffer.error = None
        self._folder.restart(record)


class _Folder(Measurer):
    """Measures batches and adds them to `totals`, a record whose table has columns and no rows."""

    def __init__(self, metrics: Mapping[str, Metric], ignore_index: Any) -> None:
        super().__init__(metrics, (), ignore_index, "totals")
        self._folds: dict[str, dict[str, Fold]] = {key: {} for key in self._statistics}
        for metric in metrics.values():
            self._folds[metric.statistic.key].update({fold.__name__: fold for fold in (entries, *metric.folds)})
        self.restart(self.empty)

    def restart(self, record: Record) -> None:
        self.totals = join([record])
        self._plain_names: set[str] | None = None  # of the inputs, if the last batch needed only its statistics

    def fold(self, inputs: Inputs, first: int, largest_batch: int) -> bool:
        """Add a batch to the totals, and return whether it had any example."""
        try:
            return self._fold(inputs, first)
        except BadValue:
            refused = [at for at in _not_finite(inputs) if self._refuses(_take(inputs, np.array([at])))]
            if not refused:
                raise
        self._fold(_take(inputs, np.delete(np.arange(inputs.size), refused)), first)
        self._add({LEFT_OUT: len(refused)})
        return False

    def _fold(self, inputs: Inputs, first: int) -> bool:
        if not inputs.size:
            return False
        if inputs.arrays.keys() == self._plain_names and not inputs.target_is_lists and self._fold_plain(inputs, first):
            return True
        batch = self.measure(inputs, first)
        if len(batch):
            folded = fold_record(batch, self._metrics.values())
            self.totals = join([self.totals, dataclasses.replace(batch.take([]), folded=folded)])
            prefixes = tuple(f"{key}." for key in self._statistics)
            is_plain = all(name.startswith(prefixes) for name in self.totals.table.column_names)
            self._plain_names = set(inputs.arrays) if is_plain else None
        return len(batch) > 0

    def _fold_plain(self, inputs: Inputs, first: int) -> bool:
        """Fold a batch without making its record, which costs more than measuring a small batch does.

        That is right only for a batch with no weights, groups or lists. Return False if it shows a new fact.
        """
        batch, facts = Batch(inputs, ignore_index=self._ignore_index, first=first), self.totals.facts
        if not batch.size:
            return False
        with closing(batch):
            measured = {key: statistic.measure(batch) for key, (statistic, _) in self._statistics.items()}
        if not batch.facts.items() <= facts.items():
            return False
        totals = {}
        for key, own in measured.items():
            rows = Rows(own.columns, own.offsets, facts=facts)
            totals[key] = {name: fold(rows) for name, fold in self._folds[key].items()}
        self._add({"examples": batch.size, "totals": totals})
        return True

    def _add(self, totals: dict[str, Any]) -> None:
        assert isinstance(self.totals.folded, dict)
        add_totals(self.totals.folded, totals)

    def _refuses(self, inputs: Inputs) -> bool:
        try:
            self.measure(inputs, 0)
        except BadValue:
            return True
        return False


def _not_finite(inputs: Inputs) -> list[int]:
    """Return the places of the examples that have NaN or an infinity among their outputs."""
    flags = [
        ~np.isfinite(array).reshape(inputs.size, -1).all(axis=1)
        for name, array in inputs.arrays.items()
        if path_of(name)[0] in ("preds", "values", *OUTPUTS) and is_float(array.dtype)
    ]
    return list(np.flatnonzero(np.any(flags, axis=0)))


def _take(inputs: Inputs, examples: Array) -> Inputs:
    arrays = {name: array[examples] for name, array in inputs.arrays.items()}
    present = {name: array[examples] for name, array in inputs.present.items()}
    return dataclasses.replace(inputs, arrays=arrays, present=present, size=len(examples))
