"""One pass over one validation set."""

from __future__ import annotations

import collections
import contextlib
import itertools
from types import TracebackType
from typing import Any, Self

from steelyard.analysis.head_reports import HeadsReport
from steelyard.analysis.report import Report
from steelyard.analysis.values import blaming
from steelyard.errors import InputError
from steelyard.evaluator import Evaluator
from steelyard.integrations.example_ids import ExampleIds
from steelyard.integrations.fields import count_examples, examples_in_batch, first_examples
from steelyard.integrations.head_evaluator import HeadsEvaluator, compute_set
from steelyard.integrations.loaders import LoaderInfo, recording_indices
from steelyard.integrations.reader import InferredFields
from steelyard.integrations.repeats import BatchDigests, find_repeats
from steelyard.stopping.ranks import RankGroup

_TWICE = (
    "The loader's sampler gives each rank a share, and the trainer shares that out again; build the loader without the"
    " sampler (or, in Lightning, pass use_distributed_sampler=False)"
)
_OWN_DATASETS = "If each rank has a dataset of its own, pass distinct=True"
_OWN_IDS = "Check that each of your ids names one example in the whole set, or give none"
_PARTIAL = "To score only what the loader gives, pass partial=True"


class ValidationPass:
    """One pass over one set, made by `Validation.begin`. It finds each example's id, and checks that none is lost.

    Every rank must end it with `finish`, or else with `abort`. In a `with` block, an exception aborts it.
    """

    def __init__(
        self,
        name: str,
        loader: Any,
        evaluator: Evaluator,
        ranks: RankGroup,
        *,
        whole: bool,
        interval: float | None,
        reports: dict[str, Report],
    ) -> None:
        """`evaluator` has the caller's options. A `whole` pass must score every example. `finish` adds to `reports`."""
        self.name = name
        self._evaluator, self._ranks, self._interval, self._reports = evaluator, ranks, interval, reports
        info = self._info = LoaderInfo(loader)
        distinct, counted = evaluator.distinct, evaluator.expect is not None
        plan = ranks.reduce("Validation.begin", lambda: _describe(info), lambda parts: _plan(parts, distinct))
        if evaluator.partial:
            evaluator.expect = None
        elif whole and not counted:
            refuse_omission(name, plan["omission"])
            evaluator.expect = plan["size"]
        # Examples without ids are taken to be distinct, and `finish` checks that by their digests.
        self._declared_distinct, evaluator.distinct = distinct, distinct or not info.gives_ids
        can_repeat = info.may_repeat_unseen and (ranks.size > 1 or info.workers > 1)
        self._digests = BatchDigests() if can_repeat and not (distinct or counted) else None
        self._may_be_own_datasets = ranks.size > 1 and plan["offsets"] is None and info.draws_everything
        self._heads = evaluator if isinstance(evaluator, HeadsEvaluator) else None
        if self._heads is not None:
            self._heads.will_repeat = info.pads_shards and not ranks.local
        self._has_callers_ids = False
        self._batch: Any = None
        self._given = self._scored = 0  # of the current batch's examples; after a restart, fewer were given than scored
        self._ahead: collections.Counter[str] = collections.Counter()  # by head; see `HeadsEvaluator.add`
        self._recording = contextlib.ExitStack()
        recorder = self._recording.enter_context(recording_indices(loader))
        self._ids = ExampleIds(info, recorder, plan["offsets"][ranks.rank] if plan["offsets"] else 0)

    @property
    def has_heads(self) -> bool:
        """Whether this set's metrics are `Heads`, so that each batch gives an entry for each head."""
        return self._heads is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._recording.close()
        if error is not None:
            self.abort(error)

    def add(self, batch: Any, fields: Any) -> None:
        """Add the batch that the loader has just given. `fields` is a dict of the keywords of `Evaluator.update`."""
        self.start_batch(batch)
        self._update(fields, self._count_examples(fields, self._batch), partly=False)

    def start_batch(self, batch: Any) -> None:
        """Move on to the batch that the loader has just given, whose outputs will come through `add_microbatch`."""
        self._batch, self._given, self._scored = batch, 0, 0
        self._ahead.clear()
        self._ids.next_batch()

    def add_microbatch(self, fields: Any) -> None:
        """Add the keywords of `Evaluator.update` for the next examples of the current batch."""
        count = self._count_examples(fields, None)
        if again := min(count, self._scored - self._given):
            self._ids.take(again, partly=True)
        if again < count:
            self._update(self._cut(fields, count, again) if again else fields, count - again, partly=True)
        self._given += count
        self._scored = max(self._scored, self._given)

    def restart_batch(self) -> None:
        """Go back to the first example of the current batch, which the trainer runs again. None will count twice."""
        self._given = 0
        self._ids.rewind()

    def finish(self) -> Report:
        """Return the report of all ranks' examples, and put it in the validation's `reports`."""
        self._recording.close()
        self._evaluator.repeats_are_padding = self._repeats_are_padding()
        try:
            report = compute_set(self.name, self._evaluator, self._interval, self._ranks.local)
        except InputError as error:
            if advice := self._advice(str(error)):
                error.args = (f"{error}. {advice}",)
            raise
        if self._may_be_own_datasets and not self._has_callers_ids:
            self._refuse_differing(report)
        if self._digests is not None:
            self._refuse_repeats(self._digests)
        self._reports[self.name] = report
        return report

    def abort(self, error: BaseException) -> None:
        """End the pass because of this rank's error. The other ranks then raise it from `finish`, and do not wait."""
        self._recording.close()
        self._evaluator.__exit__(type(error), error, error.__traceback__)

    def _update(self, fields: Any, count: int, partly: bool) -> None:
        keywords, heads, has_ids = fields, self._heads, fields.get("ids") is not None
        real = count
        if has_ids:
            self._has_callers_ids, self._evaluator.distinct = True, self._declared_distinct
        else:
            ids = self._ids.take(count, partly)
            if ids is not None and len(ids) < count:
                if (real := len(ids)) == 0:
                    return
                # The filler is cut off, since a mask for it would clash with a caller's own mask of positions.
                keywords = self._cut(fields, real)
            keywords = {**keywords, "ids": ids}
        try:
            if heads is None:
                self._evaluator.update(**keywords)
            else:
                heads.add(keywords, real, self._ahead)
        except InputError as error:
            if isinstance(fields, InferredFields):
                error.args = (f"{error}. {fields.advice}",)
            raise
        if self._digests is not None and not has_ids:  # only now, since a microbatch that failed comes again
            self._digests.add(self._batch, fields, count)

    def _repeats_are_padding(self) -> bool:
        """Return whether only the sampler's padding can repeat an id, whatever outputs the repeat has.

        Those often differ, since a repeat is in another batch than its original, and padded to another length. The
        caller's own ids might name two examples alike, but the set would then fall short of the expected number.
        """
        has_sure_ids = self._evaluator.expect is not None if self._has_callers_ids else self._info.gives_ids
        is_shared_out = self._info.is_split_in_order or self._info.shards == self._ranks.size
        return has_sure_ids and is_shared_out and self._ranks.size > 1

    def _cut(self, fields: Any, count: int, skip: int = 0) -> dict[str, Any]:
        return (first_examples if self._heads is None else self._heads.first_examples)(fields, count, skip)

    def _count_examples(self, fields: Any, batch: Any) -> int:
        with blaming(self.name):
            count = count_examples(fields) if self._heads is None else self._heads.count_examples(fields)
            return examples_in_batch(batch) if count is None else count

    def _advice(self, error: str) -> str | None:
        """Return what to change about the loader, for an error of `Evaluator.compute` that it may have caused."""
        if self._info.shards_twice:
            return _TWICE
        expect = self._evaluator.expect
        if expect is not None and f"expected {expect:,} examples" in error:
            if self._has_callers_ids and self._evaluator.repeats_are_padding:
                return f"{_OWN_IDS}. {_PARTIAL}"
            return _OWN_DATASETS if self._may_be_own_datasets and self._has_callers_ids else _PARTIAL
        return _OWN_DATASETS if self._may_be_own_datasets else None

    def _refuse_differing(self, report: Report) -> None:
        """Refuse any repeat with other outputs, since no sampler has padded. Only the first rank has the record."""
        records = [own.record for own in (report.heads.values() if isinstance(report, HeadsReport) else [report])]
        if self._ranks.reduce("Validation.finish", lambda: any(own and own.differing for own in records), any):
            raise InputError(f"{self.name}: the ranks gave different outputs for the same index. {_OWN_DATASETS}")

    def _refuse_repeats(self, digests: BatchDigests) -> None:
        def decide(parts: list[dict[str, Any]]) -> str | None:
            return find_repeats(parts, workers=self._info.workers, may_be_padded=not self._info.is_stream)

        if reason := self._ranks.reduce("Validation.finish", digests.to_json, decide):
            raise InputError(
                f"{self.name}: {reason}. Otherwise return ids with the other keywords, so that repeats are dropped, or"
                " pass distinct=True if no example repeats"
            )


def refuse_omission(name: str, omission: str | None) -> None:
    """Raise `InputError` if there is a reason why the loader of this set leaves examples out."""
    if omission:
        raise InputError(f"{name}: {omission}. {_PARTIAL}")


def _describe(info: LoaderInfo) -> dict[str, Any]:
    return {
        "omission": info.omission,
        "length": info.length,
        "size": info.size,
        "subset": info.subset,
        "unsharded": info.draws_everything,
    }


def _plan(ranks: list[dict[str, Any]], distinct: bool) -> dict[str, Any]:
    """Return the number of examples in all, and where each rank's ids start if each has a dataset of its own."""
    lengths = [rank["length"] for rank in ranks]
    own_datasets = None not in lengths and (len(set(lengths)) > 1 or (distinct and ranks[0]["unsharded"]))
    sizes, subsets = [rank["size"] for rank in ranks], [rank["subset"] for rank in ranks]
    if None in sizes:
        size = None
    elif None in subsets:
        size = sum(sizes) if own_datasets else sizes[0]
    else:
        size = sum(map(len, subsets)) if own_datasets else len(set().union(*subsets))
    return {
        "omission": next((rank["omission"] for rank in ranks if rank["omission"]), None),
        "size": size,
        "offsets": [0, *itertools.accumulate(lengths)] if own_datasets else None,
    }
