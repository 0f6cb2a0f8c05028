"""One pass over one validation set."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from types import TracebackType
from typing import Any

from steelyard.analysis.report import Report
from steelyard.core.inputs import OPTIONS
from steelyard.errors import InputError
from steelyard.evaluator import Evaluator, compute_all
from steelyard.integrations.samplers import Feed

_USUAL = ("target", "values", "preds", "scores", "probs", "logits")
_TWICE = (
    "The loader's sampler gives each rank a share, and the trainer shares that out again; build the loader without the"
    " sampler (or, in Lightning, pass use_distributed_sampler=False)"
)


class Pass:
    """An evaluator that takes its ids from a feed. An exception inside `with` reaches every rank."""

    def __init__(self, name: str, feed: Feed, metrics: Any, whole: bool, options: Mapping[str, Any]) -> None:
        self.name, self.feed = name, feed
        self._size = feed.size if whole else None
        self._evaluator = Evaluator(metrics, **{"expect": None if feed.drops_last else self._size, **options})
        feed.restart()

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
            ids = self.feed.identify(len(rows), partly)
            if ids is not None and len(ids) < len(rows):
                if len(ids) == 0:
                    return
                fields = _first(fields, len(ids))
            fields = {**fields, "ids": ids}
        self._evaluator.update(**fields)

    def finish(self, interval: float | None, local: bool) -> Report:
        """Every rank must call this."""
        try:
            report = compute_all({self.name: self._evaluator}, interval, local)[self.name]
        except InputError as error:
            if self.feed.shards_twice:
                error.args = (f"{error}. {_TWICE}",)
            raise
        if self._size is not None and report.examples < self._size and self.feed.drops_last:
            problem = f"only {report.examples:,} of the set's {self._size:,} examples were scored"
            warnings.warn(f"{self.name}: {problem}; turn drop_last off for validation", stacklevel=2)
        return report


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
