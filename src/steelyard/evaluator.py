"""The evaluator: batches in on each rank, and one report out on all."""

from __future__ import annotations

import copy
import dataclasses
import numbers
import time
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from steelyard.analysis.coverage import NO_IDS, check_expect
from steelyard.analysis.levels import check_level
from steelyard.analysis.report import Report, report_from_bytes, report_to_bytes
from steelyard.analysis.scoring import report_of
from steelyard.analysis.values import blaming
from steelyard.distributed import exchange
from steelyard.distributed.framing import pack, unpack
from steelyard.errors import InputError, warn
from steelyard.metrics.protocol import Statistic
from steelyard.metrics.registry import Metrics, resolve
from steelyard.metrics.stream import Stream
from steelyard.record.folding import UNTRACKED
from steelyard.record.merging import deduplicate, merge, merge_shards
from steelyard.record.record import Record
from steelyard.record.rows import BY_RANK, PARTIAL

_STATE_FORMAT = 1
_TOPIC = "Evaluator.compute"


class Evaluator:
    """Scores batches exactly, with the same bits at any batch size, order, padding and number of ranks.

    >>> evaluator = Evaluator(["accuracy"], expect=3)
    >>> with evaluator:
    ...     evaluator.update(preds=[1, 0], target=[1, 1], ids=[0, 1])
    ...     evaluator.update(preds=[0, 1], target=[0, 1], ids=[2, 0])  # a sampler's repeat of example 0
    ...     report = evaluator.compute()
    >>> report["accuracy"], report.examples, report.repeats
    (0.6666666666666666, 3, 1)

    Args:
        metrics: names or metric objects, or a dict of name to either.
        expect: the number of distinct examples over all ranks. Any other number is an error.
        distinct: the caller's word that no example comes twice. With several ranks, an evaluation needs this, `expect`
            or ids, since many samplers pad their shards with repeats.
        partial: whether the examples are only a part of the set, as in a sanity check. What only the whole set can
            settle, such as whether a target is multilabel, then gives a warning and no error.
        ignore_index: the class target that is left out, or None.
        keep: `"rows"`, or `"totals"` for constant memory with the metrics that sums and counts can give.
        group: the process group; by default the running one, if there is one.
        timeout: the seconds that `compute` waits for the other ranks.
        also: further statistics to keep in the record, such as `ClassScores()` for plots and other metrics later.
        budget: the bytes of rows on this rank past which it warns. By default, when they would fill a quarter of this
            machine's memory if every rank had as many, since the first rank receives them all.
    """

    def __init__(
        self,
        metrics: Metrics,
        *,
        expect: int | None = None,
        distinct: bool = False,
        partial: bool = False,
        ignore_index: int | str | None = -100,
        keep: str = "rows",
        group: Any = None,
        timeout: float = 600,
        also: Sequence[Statistic] = (),
        budget: float | None = None,
    ) -> None:
        check_expect(expect)
        if not isinstance(distinct, bool):
            raise InputError(
                f"distinct={distinct!r} is not True or False; to give the number of examples, pass expect="
            )
        if not isinstance(budget, numbers.Real | None):
            raise InputError(f"budget={budget!r} is not a number of bytes; pass one such as 2e9, or None")
        if not isinstance(ignore_index, numbers.Integral | str | None):
            raise InputError(f"ignore_index={ignore_index!r} is not a label; pass one class id or name, or None")
        if not (isinstance(also, Sequence) and all(isinstance(statistic, Statistic) for statistic in also)):
            raise InputError(f"also={also!r} is not a list of statistics; pass one such as [sy.metrics.ClassScores()]")
        self.metrics = resolve(metrics)
        if not (self.metrics or also):
            raise InputError('name at least one metric, such as ["accuracy"]')
        self.expect = None if expect is None else int(expect)
        self.distinct, self.partial = distinct, partial
        self.repeats_are_padding = False  # an adapter sets it, where it has seen one sampler share the set out
        self.group, self.timeout = group, exchange.check_timeout(timeout)
        ignored = int(ignore_index) if isinstance(ignore_index, numbers.Integral) else ignore_index
        budget = _default_budget(group) if budget is None else budget
        self._stream = Stream(self.metrics, also, ignore_index=ignored, keep=keep, budget=budget)
        self._among_ranks = False  # inside `with`, in a group of several ranks
        self.reset()

    def __repr__(self) -> str:
        return f"<Evaluator of {self._settings()}>"

    def reset(self) -> None:
        """Start afresh, as for the next epoch."""
        self._stream.restart(self._stream.empty)
        self._gathered: Record | None = None
        self._computed = self._exchanged = self._just_loaded = False
        self._since = time.time()

    def __enter__(self) -> Self:
        """Start afresh, unless state was just loaded. An exception in the block reaches every rank."""
        if not self._just_loaded:
            self.reset()
        self._just_loaded = False
        self._among_ranks = _position(self.group)[1] > 1
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._among_ranks = False
        if error is not None and not self._exchanged:
            exchange.post_failure(error, topic=_TOPIC, group=self.group, since=self._since)

    def update(self, **inputs: Any) -> None:
        """Take one batch. It never communicates, and never changes or holds on to what it is given.

        Each input is a list or an array of any framework, examples first. A malformed batch is refused at once and
        changes nothing. A bad value, such as NaN, is raised by `compute` with its example's id. Threads may call it
        at the same time.

        Args:
            target: the right labels or values. Its shape fixes the layout.
            preds: predicted labels or values.
            scores, probs, logits: a value for each class on the last axis, or one value a target for two classes.
            values: numbers to aggregate.
            ids: a whole number or a text for each example, by which repeats are dropped. With `query`, an example is
                the pair of query and id.
            mask: True for what counts: one flag an example, or one a position of the target.
            weight, query, cluster: one value an example.
            groups: a dict of name to one value an example, for slices.
            inputs: each example's input, of which a hash is kept.
            class_axis: where the classes are, if not last.
            classes: the names of the classes, in the order of their ids.
            multilabel: whether the columns of a 2-D target are labels, rather than positions in a sequence.
            missing: the target that stands for an unknown one, such as NaN or -1, or a list of these. Such targets are
                left out, and the columns of a 2-D target are then labels or outputs.
            box_format: the layout of a detector's boxes: "xyxy" (the default), "xywh" or "cxcywh".
        """
        if self._computed:
            raise InputError(
                "update after compute: call reset(), or enter `with evaluator:`, to start the next evaluation"
            )
        if self._among_ranks and inputs.get("ids") is None:
            self._require_no_repeats()
        self._just_loaded = False
        self._stream.add(inputs)

    def compute(self, interval: float | None = None, local: bool = False) -> Report:
        """Return the report of all ranks' examples, after one exchange. Every rank must call it, and gets the same.

        Args:
            interval: a confidence level, such as 0.95, for intervals.
            local: score only this rank's examples, with no exchange.
        """
        return compute_all({"": self}, interval, local)[""]

    def record(self) -> Record:
        """Return the record of this rank's examples, each once, in the order they came. It never communicates.

        An exchange moves all ranks' examples to the group's first rank, so after one, that rank has the whole record,
        in id order, and the others have an empty one.
        """
        return deduplicate(self._own_record(), sort=False) if self._gathered is None else self._gathered

    def state_dict(self) -> dict[str, Any]:
        """Return this rank's state so far, as plain values for a checkpoint."""
        return {"format": _STATE_FORMAT, "record": bytes(self._stream.record().to_bytes()), "computed": self._computed}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`; if its evaluation was computed, entering `with` starts the next.

        Its rows are dropped as repeats if they come again with their ids. Totals cannot be: go on where they end.
        """
        data = state.get("record") if isinstance(state, Mapping) and state.get("format") == _STATE_FORMAT else None
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InputError(f"this is not an Evaluator's state of format {_STATE_FORMAT}; pass what state_dict() gave")
        record = Record.from_bytes(bytes(data))
        merge(dataclasses.replace(record, table=self._stream.empty.table), self._stream.empty)  # refuses other settings
        self.reset()
        self._stream.restart(dataclasses.replace(record, metrics=self._stream.empty.metrics))
        self._computed = bool(state.get("computed"))
        self._just_loaded = not self._computed

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copied = memo[id(self)] = copy.copy(self)
        memo[id(self.group)] = self.group  # a process group cannot be copied
        copied.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return copied

    def _settings(self) -> str:
        empty = self._stream.empty
        metrics = sorted(f"{name}={metric.key}" for name, metric in self.metrics.items())
        keep = "rows" if empty.folded is None else "totals"
        ignored = empty.facts["ignore_index"]
        return f"metrics {', '.join(metrics)}; expect={self.expect}; ignore_index={ignored!r}; keep={keep}"

    def _require_no_repeats(self) -> None:
        """Refuse examples without ids that will be exchanged, unless a count or the caller rules out repeats."""
        if self.expect is None and not self.distinct:
            raise InputError(
                "with several ranks, a sampler such as DistributedSampler pads its shards with repeats, which would "
                "count twice. Pass ids= to update so that they are dropped, or expect=len(dataset) so that they are "
                "noticed, or use Evaluator(distinct=True) if no example comes twice"
            )

    def _own_record(self) -> Record:
        record = self._stream.record()
        return _assuming_distinct(record) if self.distinct or self.partial else record

    def _score_ranks(self, records: Sequence[Record], interval: float | None) -> Report:
        whole = merge_shards(records, is_padding=self.repeats_are_padding)
        by_rank = not whole.has_ids and sum(len(record) > 0 for record in records) > 1
        if by_rank:
            self._require_no_repeats()
        return self._report(whole, interval, by_rank=by_rank)

    def _warn(self, name: str, report: Report, *, whole_set: bool = False) -> None:
        """Issue the report's warnings on the first rank, without that of missing ids if nothing can have repeated."""
        accounted_for = whole_set or self.distinct or self.expect is not None
        messages = [message for message in report.warnings if not (message == NO_IDS and accounted_for)]
        if messages and _position(self.group)[0] == 0:
            for message in messages:
                warn(f"{name}: {message}" if name else message)

    def _report(
        self, record: Record, interval: float | None, *, one_of_several: bool = False, by_rank: bool = False
    ) -> Report:
        expect = None if one_of_several else self.expect
        is_part = self.partial or one_of_several
        if not (is_part or by_rank):
            return report_of(record, self.metrics, interval=interval, expect=expect)
        marked = dataclasses.replace(record, facts={**record.facts, PARTIAL if is_part else BY_RANK: True})
        report = report_of(marked, self.metrics, interval=interval, expect=expect)
        assert report.record is not None  # without the mark, it can be merged into a whole set later
        return dataclasses.replace(report, record=dataclasses.replace(report.record, facts=record.facts))

    def _score_alone(self, interval: float | None, *, one_of_several: bool) -> Report:
        record = self._own_record()
        if one_of_several and self.expect is not None:  # the count is checked when the ranks come together
            record = _assuming_distinct(record)
        report = self._report(record, interval, one_of_several=one_of_several)
        if one_of_several and self.expect not in (None, report.examples):
            note = f"this rank alone was scored: {report.examples:,} of the {self.expect:,} examples expected"
            report = dataclasses.replace(report, warnings=(*report.warnings, note))
        return report


def _assuming_distinct(record: Record) -> Record:
    """Return the record without its count of ids that were not remembered, so that scoring needs no `expect`."""
    if record.folded is None:
        return record
    return dataclasses.replace(record, folded={key: item for key, item in record.folded.items() if key != UNTRACKED})


def _position(group: Any) -> tuple[int, int]:
    try:
        return exchange.position(group)
    except InputError:  # a rank outside the group may build an evaluator, and use it alone
        return 0, 1


def _default_budget(group: Any) -> float:
    import psutil

    return float(psutil.virtual_memory().total / 4 / _position(group)[1])


def compute_all(
    evaluators: Mapping[str, Evaluator], interval: float | None = None, local: bool = False
) -> dict[str, Report]:
    """Return the reports of several evaluators of one group, such as one a validation set, after one exchange."""
    reports = _compute_all(evaluators, interval, local) if evaluators else {}
    for name, report in reports.items():
        evaluators[name]._warn(name, report)
    return reports


def _compute_all(evaluators: Mapping[str, Evaluator], interval: float | None, local: bool) -> dict[str, Report]:
    names = sorted(evaluators)
    first = evaluators[names[0]]
    if any(evaluator.group is not first.group for evaluator in evaluators.values()):
        raise InputError("these evaluators have different groups, so they cannot share an exchange; compute each apart")
    size = exchange.position(first.group)[1]
    for evaluator in evaluators.values():  # also if this fails, or the next epoch would pass for repeats
        evaluator._computed = True
    if local or size == 1:
        return {name: e._score_alone(interval, one_of_several=size > 1) for name, e in evaluators.items()}
    wholes: dict[str, Record | None] = {}

    def payload() -> bytes:
        check_level(interval)
        return pack(None, *(evaluators[name]._own_record().to_bytes() for name in names))

    def combine(payloads: list[memoryview]) -> bytes:
        packed = []
        for name, *parts in zip(names, *(unpack(data)[1] for data in payloads), strict=True):
            evaluator = evaluators[name]
            with blaming(name):
                report = evaluator._score_ranks([Record.from_bytes(part) for part in parts], interval)
            wholes[name] = report.record
            packed.append(report_to_bytes(report))
        return pack(None, *packed)

    for evaluator in evaluators.values():
        evaluator._exchanged = True
    agree = "; ".join([*(f"{name} {evaluators[name]._settings()}".strip() for name in names), f"interval={interval}"])
    since = min(evaluator._since for evaluator in evaluators.values())
    timeout = max(evaluator.timeout for evaluator in evaluators.values())
    result = exchange.reduce(
        payload, combine, topic=_TOPIC, agree=agree, group=first.group, timeout=timeout, since=since
    )
    reports = dict(zip(names, map(report_from_bytes, unpack(result)[1]), strict=True))
    for name, evaluator in evaluators.items():
        evaluator._gathered = wholes.get(name, evaluator._stream.empty)
    return {name: dataclasses.replace(reports[name], record=wholes.get(name)) for name in evaluators}


def evaluate(
    metrics: Metrics,
    *,
    interval: float | None = None,
    local: bool = True,
    expect: int | None = None,
    distinct: bool = False,
    partial: bool = False,
    ignore_index: int | str | None = -100,
    keep: str = "rows",
    group: Any = None,
    timeout: float = 600,
    also: Sequence[Statistic] = (),
    budget: float | None = None,
    **inputs: Any,
) -> Report:
    """Return the report of one batch, in this process only, unless `local=False`.

    It takes the inputs of `Evaluator.update`, and the options of `Evaluator` and `compute`.

    >>> evaluate(["r2"], preds=[0, 1, 2, 4], target=[0, 1, 2, 3])["r2"]
    0.8
    """
    evaluator = Evaluator(
        metrics,
        expect=expect,
        distinct=distinct,
        partial=partial,
        ignore_index=ignore_index,
        keep=keep,
        group=group,
        timeout=timeout,
        also=also,
        budget=budget,
    )
    if local:
        evaluator.update(**inputs)
        report = evaluator._score_alone(interval, one_of_several=False)
        # The caller gave the whole set at once, so no sampler or loop can have repeated or lost an example.
        report = dataclasses.replace(report, warnings=tuple(note for note in report.warnings if note != NO_IDS))
    else:
        with evaluator:
            evaluator.update(**inputs)
            report = _compute_all({"": evaluator}, interval, local=False)[""]
    evaluator._warn("", report, whole_set=True)
    return report
