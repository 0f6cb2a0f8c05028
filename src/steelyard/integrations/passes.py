"""One pass over one validation set."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from types import TracebackType
from typing import Any

from steelyard.analysis.report import Report
from steelyard.distributed.exchange import position
from steelyard.errors import InputError
from steelyard.evaluator import Evaluator, compute_all
from steelyard.inputs.keywords import OPTIONS
from steelyard.integrations.repeats import BatchDigests, find_repeats
from steelyard.integrations.samplers import Feed
from steelyard.stopping.ranks import Ranks

_USUAL = ("target", "values", "preds", "scores", "probs", "logits")
_TWICE = (
    "The loader's sampler gives each rank a share, and the trainer shares that out again; build the loader without the"
    " sampler (or, in Lightning, pass use_distributed_sampler=False)"
)
_OWN_DATASETS = "If each rank has a dataset of its own, pass distinct=True"
_PARTIAL = "To score only what the loader gives, pass partial=True"


class Pass:
    """An evaluator that takes its ids from a feed. Every rank must make one; an exception inside `with` reaches all.

    A pass that is `whole` must score every example. One that is `limited` is cut short by the trainer.
    """

    def __init__(
        self,
        name: str,
        feed: Feed,
        metrics: Any,
        options: Mapping[str, Any],
        ranks: Ranks,
        *,
        whole: bool,
        limited: bool,
    ) -> None:
        self.name, self.feed, self._ranks = name, feed, ranks
        rank = 0 if ranks.local else position(ranks.group)[0]
        distinct, counted = options.get("distinct", False), options.get("expect") is not None
        plan = ranks.settle("Validation.begin", lambda: _describe(feed), lambda parts: _plan(parts, distinct))
        if whole and plan["omission"] and not counted:
            raise omission_error(name, plan["omission"])
        self._shares_ids = plan["offsets"] is None
        feed.restart(0 if self._shares_ids else plan["offsets"][rank])
        self._expect = None if limited else options.get("expect", plan["size"] if whole else None)
        # `finish` checks the claim that examples without ids are distinct.
        settled = {"expect": self._expect, "distinct": distinct or not feed.gives_ids}
        self._evaluator = Evaluator(metrics, **{**options, **settled})
        self._evaluator.partial = limited
        can_repeat = feed.may_repeat_unseen and (ranks.size > 1 or feed.workers > 1)
        self._digests = BatchDigests() if can_repeat and not (distinct or counted) else None
        self._callers_ids, self._said_distinct = False, distinct

    def __enter__(self) -> Pass:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._evaluator.__exit__(kind, error, trace)

    def update(self, fields: Any, partly: bool = False) -> None:
        """Take the keywords of `Evaluator.update` for the feed's current batch, or `partly` for its next examples."""
        rows = _rows(fields)
        if rows is None:
            given = f"the keys {list(fields)}" if isinstance(fields, Mapping) else type(fields).__name__
            raise InputError(
                f"{self.name}: each batch must give a dict such as {{'logits': ..., 'target': ...}}, but gave {given}"
            )
        if fields.get("ids") is None:
            if getattr(rows, "ndim", 1) == 0 or not hasattr(rows, "__len__"):
                raise InputError(f"{self.name}: a batch gave one number; give one value an example, not their mean")
            if self._digests is not None:
                self._digests.add(self.feed.batch, fields, len(rows))
            ids = self.feed.identify(len(rows), partly)
            if ids is not None and len(ids) < len(rows):
                if len(ids) == 0:
                    return
                fields = _first(fields, len(ids))
            fields = {**fields, "ids": ids}
        else:
            self._callers_ids, self._evaluator.distinct = True, self._said_distinct
        self._evaluator.update(**fields)

    def finish(self, interval: float | None, local: bool) -> Report:
        """Return the report of all ranks' examples. Every rank must call this."""
        try:
            report = compute_all({self.name: self._evaluator}, interval, local)[self.name]
        except InputError as error:
            if advice := self._advice(str(error)):
                error.args = (f"{error}. {advice}",)
            raise
        if self._may_be_own_datasets and not self._callers_ids:
            self._refuse_differing(report)
        if self._digests is not None:
            self._refuse_repeats(self._digests)
        return report

    @property
    def _may_be_own_datasets(self) -> bool:
        return self._ranks.size > 1 and self._shares_ids and self.feed.draws_everything

    def _advice(self, error: str) -> str | None:
        if self.feed.shards_twice:
            return _TWICE
        if self._expect is not None and f"expected {self._expect:,} examples" in error:
            return _OWN_DATASETS if self._may_be_own_datasets and self._callers_ids else _PARTIAL
        return _OWN_DATASETS if self._may_be_own_datasets else None

    def _refuse_differing(self, report: Report) -> None:
        """Refuse any repeat with other outputs, since no sampler has padded. Only the first rank has the record."""
        if self._ranks.settle("Validation.finish", lambda: report.record is not None and report.record.differing, any):
            raise InputError(f"{self.name}: the ranks gave different outputs for the same index. {_OWN_DATASETS}")

    def _refuse_repeats(self, digests: BatchDigests) -> None:
        def decide(parts: list[dict[str, Any]]) -> str | None:
            return find_repeats(parts, workers=self.feed.workers, may_be_padded=not self.feed.is_stream)

        if reason := self._ranks.settle("Validation.finish", digests.to_json, decide):
            raise InputError(
                f"{self.name}: {reason}. Otherwise return ids with the other keywords, so that repeats are dropped, or"
                " pass distinct=True if no example repeats"
            )


def omission_error(name: str, omission: str) -> InputError:
    """Return the refusal of a set whose loader leaves examples out."""
    return InputError(f"{name}: {omission}. {_PARTIAL}")


def _describe(feed: Feed) -> dict[str, Any]:
    return {
        "omission": feed.omission,
        "length": feed.length,
        "size": feed.size,
        "subset": feed.subset,
        "unsharded": feed.draws_everything,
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


def _rows(fields: Any) -> Any:
    """A field with one value an example: a usual one, or else one that a user's own metric takes."""
    if not isinstance(fields, Mapping):
        return None
    for key in (*_USUAL, *fields):
        value = fields.get(key)
        if value is not None and key not in OPTIONS:
            return _rows(value) if isinstance(value, Mapping) else value
    return None


def _first(fields: Mapping[str, Any], count: int) -> dict[str, Any]:
    """The fields of a batch's first examples. A mask would not do, since the caller may have passed one by position."""

    def cut(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return _first(value, count)
        return value[:count] if key not in OPTIONS and hasattr(value, "__len__") else value

    return {key: cut(key, value) for key, value in fields.items()}
