"""The metrics of training batches: one rank's totals, and the totals that all ranks have shared."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Mapping
from typing import Any

from steelyard.analysis.head_reports import join_heads, name_in_set
from steelyard.analysis.report import Report
from steelyard.analysis.totals import TotalsScorer
from steelyard.analysis.values import blaming
from steelyard.errors import InputError
from steelyard.integrations.fields import count_examples, examples_in_batch, first_examples
from steelyard.integrations.head_evaluator import BY_EXAMPLE, HeadsEvaluator
from steelyard.integrations.heads import Heads, metrics_by_name
from steelyard.integrations.naming import TRAIN
from steelyard.integrations.padding import DispatchedPadding, Padding, padding_of, spans_without
from steelyard.integrations.reader import InferredFields
from steelyard.metrics.registry import Metrics, resolve
from steelyard.metrics.running import LEFT_OUT, RunningTotals
from steelyard.record.joining import join
from steelyard.record.record import Record
from steelyard.record.rows import add_totals

_UNUSED = ("loss", "ids", "inputs", "cluster")  # the trainer's own, and what serves only repeats and intervals
_PADDED = (
    f"the sampler pads the epoch with repeats, and they cannot be taken out of a batch's mean; {BY_EXAMPLE}, or"
    " (except in Paddle) drop the epoch's last examples with drop_last=True on the loader and its sampler"
)


class TrainingMetrics:
    """Totals of the batches since the last `restart`. Each dict here has an entry for each head, or the one key "".

    A batch goes into this rank's own totals. An exchange merges all ranks' `share()`, and `receive` then moves the
    result into the shared totals, which are the same on every rank.

    Attributes:
        metrics: each metric by its name in the report.
        is_fresh: whether nothing has been added or loaded since the last `restart`.
    """

    def __init__(self, metrics: Metrics | Heads, ignore_index: Any) -> None:
        with blaming("train_metrics"):
            self.metrics = metrics_by_name(metrics)
            _require_folds(self.metrics)
        by_head = metrics.metrics if isinstance(metrics, Heads) else {"": resolve(metrics)}
        self._heads = HeadsEvaluator(metrics) if isinstance(metrics, Heads) else None
        self._losses = metrics.losses if isinstance(metrics, Heads) else ()
        self._own = {head: RunningTotals(own, ignore_index) for head, own in by_head.items()}
        self._scorers = {head: TotalsScorer(own) for head, own in by_head.items()}
        self._set_aside = {head: RunningTotals(own, ignore_index) for head, own in by_head.items()}
        self.start_epoch()
        self.restart()

    def restart(self) -> None:
        """Forget all totals."""
        self.is_fresh = True
        self._shared = {head: own.empty for head, own in self._own.items()}
        self._restart_own(self._shared)

    def start_epoch(self) -> None:
        """Expect the loader's first batch next."""
        self._loader: Any = None
        self._padding: Padding | DispatchedPadding = Padding()
        self._rows = 0  # that this rank has been given in this epoch
        self._reached: dict[str, int] = {}  # by head, the row up to which it has counted
        for totals in self._set_aside.values():
            totals.restart(totals.empty)

    def start_batch(self) -> None:
        """Remember the totals and the place in the epoch, for `restart_batch`."""
        with blaming(TRAIN):
            own = {head: join([totals.record()]) for head, totals in self._own.items()}
        self._before_batch = self._shared, own, self._rows

    def restart_batch(self) -> None:
        """Go back to `start_batch`. Skipping the rows that come again would not do, as a batch's mean cannot be cut."""
        self._shared, own, self._rows = self._before_batch
        self._restart_own(own)
        self._reached.clear()

    def add(self, fields: Any, loader: Any, batch: Any = None) -> None:
        """Add what a step returned, less the sampler's padding.

        If memory runs out between two heads, a trainer may give these examples again, in smaller parts. Each head then
        goes on from the row that it had reached.
        """
        if loader is not self._loader:
            self._loader, self._padding = loader, padding_of(loader)
        try:
            count, by_head = self._split(fields, batch)
            repeats = self._padding.in_batch(self._rows, count)
            may_be_real = bool(repeats) and isinstance(self._padding, DispatchedPadding)
            if may_be_real:
                self._count_set_aside()
            for head, given in by_head.items():
                keywords = {key: item for key, item in given.items() if item is not None and key not in _UNUSED}
                for start, stop in spans_without(repeats, count):
                    if (skip := max(start, self._reached.get(head, 0) - self._rows)) < stop:
                        self._own[head].add(first_examples(keywords, stop, skip) if repeats or skip else keywords)
                        self._reached[head] = self._rows + stop
                if may_be_real:
                    self._set_aside[head].add(first_examples(keywords, count, repeats[0]))
        except InputError as error:
            self._reached.clear()  # a batch that is refused is not run again
            advice = f". {fields.advice}" if isinstance(fields, InferredFields) else ""
            raise InputError(f"{TRAIN}: {error}{advice}") from None
        self._rows, self.is_fresh = self._rows + count, False

    def running(self) -> dict[str, Any]:
        """Return the scores of the shared totals and this rank's own together."""
        values = {}
        with blaming(TRAIN):
            for head, own in self._own.items():
                scores = self._scorers[head].values(_together(self._shared[head], own.record()))
                values.update({self._name(head, name): score for name, score in scores.items()})
        return values

    def share(self) -> dict[str, str]:
        """Return this rank's own totals as JSON."""
        with blaming(TRAIN):
            return _to_json({head: own.record() for head, own in self._own.items()})

    @staticmethod
    def merge(shares: list[dict[str, str]]) -> dict[str, str]:
        """Return the sum of all ranks' shares."""
        records = [_from_json(share) for share in shares]
        with blaming(TRAIN):
            return _to_json({head: join([own[head] for own in records]) for head in records[0]})

    def receive(self, merged: Mapping[str, str]) -> None:
        """Add the sum of all ranks' shares to the shared totals, in the place of this rank's own."""
        self._latest = _from_json(merged)
        with blaming(TRAIN):
            self._shared = {head: join([self._shared[head], self._latest[head]]) for head in self._own}
        self._restart_own({head: own.empty for head, own in self._own.items()})

    def report(self, *, latest: bool = False, partial: bool = False) -> Report | None:
        """Return the report of the shared totals, or of only the `latest` to be received. None if they are empty."""
        records = self._latest if latest else self._shared
        if not any(record.folded for record in records.values()):
            return None
        with blaming(TRAIN):
            reports = {head: self._scorers[head].report(record, partial=partial) for head, record in records.items()}
        return reports[""] if self._heads is None else join_heads(reports, self._losses)

    def left_out_any(self, *, latest: bool = False) -> bool:
        """Return whether that report leaves out examples whose outputs were not finite."""
        return any(LEFT_OUT in (record.folded or {}) for record in (self._latest if latest else self._shared).values())

    def state_dict(self) -> dict[str, Any]:
        return {"metrics": self._keys(), "rows": self._rows, "shared": _to_json(self._shared), "own": self.share()}

    def load_state_dict(self, state: Mapping[str, Any]) -> bool:
        """Go on from a `state_dict`, and return True; or return False if it has totals of other metrics."""
        self.restart()
        self._rows, shared, own = state["rows"], _from_json(state["shared"]), _from_json(state["own"])
        if state["metrics"] != self._keys():
            return not any(record.folded for record in (*shared.values(), *own.values()))
        self._shared, self.is_fresh = shared, False
        self._restart_own(own)
        return True

    def _split(self, fields: Any, batch: Any) -> tuple[int, Mapping[str, Mapping[str, Any]]]:
        """Return the number of examples, and each head's keywords."""
        if self._heads is None:
            return count_examples(fields), {"": fields}
        count = self._heads.count_examples(fields)
        count = examples_in_batch(batch) if count is None else count
        if count > 1 and self._padding.on_any_rank and (means := self._heads.batch_means(fields)):
            raise InputError(f"{means[0]}: {_PADDED}")
        return count, self._heads.by_head(fields, count) if count else {}

    def _count_set_aside(self) -> None:
        """Count the rows that were taken for the padding of a last batch, now that another batch has followed it."""
        for head, aside in self._set_aside.items():
            self._own[head].restart(join([self._own[head].record(), aside.record()]))
            aside.restart(aside.empty)

    def _restart_own(self, records: Mapping[str, Record]) -> None:
        for head, own in self._own.items():
            own.restart(records[head])

    def _name(self, head: str, name: str) -> str:
        return name_in_set(head, name, self._losses) if head else name

    def _keys(self) -> dict[str, str]:
        return {name: metric.key for name, metric in self.metrics.items()}


def _together(shared: Record, own: Record) -> Record:
    """Return the totals of both. Where they are alike, `own` keeps its table, which the scorer has already read."""
    if not shared.folded:
        return own
    if shared.facts != own.facts or shared.table.column_names != own.table.column_names:
        return join([shared, own])
    return dataclasses.replace(own, folded=add_totals(add_totals({}, shared.folded), own.folded or {}))


def _require_folds(metrics: Mapping[str, Any]) -> None:
    if not metrics:
        raise InputError('name at least one metric, such as ["accuracy"]')
    if need_rows := [name for name, metric in metrics.items() if not metric.folds]:
        raise InputError(
            f"{', '.join(need_rows)} cannot be worked out from sums and counts, which are all that is kept of training"
            " batches. Use metrics that can, such as accuracy, f1, cross_entropy, brier or mse; or add the training"
            " data as a validation set, for which every row is kept"
        )


def _to_json(records: Mapping[str, Record]) -> dict[str, str]:
    return {head: base64.b64encode(record.to_bytes()).decode() for head, record in records.items()}


def _from_json(encoded: Mapping[str, str]) -> dict[str, Record]:
    return {head: Record.from_bytes(base64.b64decode(text)) for head, text in encoded.items()}
