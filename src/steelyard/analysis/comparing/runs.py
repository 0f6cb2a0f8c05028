"""Two runs compared set by set, with the text of the examples that changed."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from steelyard.analysis.comparing.choosing import options_of_task
from steelyard.analysis.comparing.comparison import compare_silently
from steelyard.analysis.comparing.estimates import LEVEL
from steelyard.analysis.comparing.margins import CHANGED, KL, MOVED, Margin
from steelyard.analysis.comparing.pairing import differing_set_names, same_sets
from steelyard.analysis.comparing.pooling import Pooled, pool
from steelyard.analysis.comparing.results import Comparison
from steelyard.analysis.many_runs.seeds import compare_recipes
from steelyard.analysis.predictions import rows_by_id
from steelyard.analysis.run import FORMAT
from steelyard.analysis.tidy import table_of_comparisons
from steelyard.analysis.values import blaming
from steelyard.analysis.verdicts import Check, Verdict, overall
from steelyard.errors import InputError
from steelyard.metrics.registry import Metrics
from steelyard.record.columns import Table
from steelyard.record.context import ID, TARGET_HASH
from steelyard.record.merging import deduplicate
from steelyard.record.record import Record
from steelyard.render.blocks import Document
from steelyard.render.layouts.comparisons import lay_out_comparison
from steelyard.render.layouts.summary import summarise
from steelyard.render.text import Displayable
from steelyard.utils.home import without_home
from steelyard.utils.strict_json import jsonable

SHOWN = ("text", "text_pair", "target", "prediction")
"""The columns of a table of predictions that describe an example."""


@dataclass(frozen=True)
class Side:
    """One run's record of a set and, if it was kept, its table of `id`, `text`, `target` and `prediction`."""

    record: Record
    predictions: Table | None = None

    def look_up(self, ids: Sequence[Any], columns: Sequence[str] = SHOWN) -> list[dict[str, Any]]:
        """Return, for each of these examples, the cells that the table of predictions has in these columns."""
        if self.predictions is None or not (
            held := [name for name in columns if name in self.predictions.column_names]
        ):
            return [{} for _ in ids]
        keys = pa.array(ids, self.record.table[ID].type if self.record.has_ids else pa.int64())
        rows = rows_by_id(self.record, self.predictions.select([ID, *held]), keys).select(held)
        return [{name: cell for name, cell in row.items() if cell is not None} for row in rows.to_pylist()]


@dataclass(frozen=True, repr=False)
class ComparedRun(Displayable):
    """What `steelyard compare` and `steelyard verify` find: a comparison for each set.

    Attributes:
        sides: for each set, a's and b's `record` and table of `predictions`.
        names: what a and b are.
        details: what else was measured: for `verify`, `speed`, `size`, `batching` and perhaps `layers`.
            For runs that call their one set by different names, it has those `set_names`.
        checks: what `verify` says beside the sets' verdicts of what was run, and what that showed.
        pooled: one test over all examples of the sets that grade them, if there are several such sets.
    """

    sets: Mapping[str, Comparison]
    sides: Mapping[str, tuple[Side, Side]]
    names: tuple[str, str]
    warnings: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    checks: Sequence[Check] = ()
    pooled: Pooled | None = None

    @classmethod
    def of(cls, comparison: Comparison) -> ComparedRun:
        """Return one comparison as a run of one set, which has no name."""
        a, b = map(Side, comparison.records)
        return cls({"": comparison}, {"": (a, b)}, ("a", "b"), comparison.warnings)

    @property
    def verdict(self) -> Verdict | None:
        """The worst of the sets' verdicts and the checks'. None without a margin. The pooled test can only fail it."""
        if self.pooled is not None and self.pooled.change.verdict == "fail":
            return "fail"
        of_sets = overall(comparison.verdict for comparison in self.sets.values())
        return of_sets and overall([of_sets, *(check.verdict for check in self.checks)])

    def with_text(self, name: str, examples: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Return changed examples of a set with their text, and with their labels where the record has none."""
        old, new = (side.look_up([example[ID] for example in examples]) for side in self.sides[name])
        described = []
        for example, in_a, in_b in zip(examples, old, new, strict=True):
            predictions = {"a": in_a.pop("prediction", None), "b": in_b.pop("prediction", None)}
            known = {key: value for key, value in (in_b | in_a | predictions).items() if value is not None}
            described.append({**example, **{key: value for key, value in known.items() if key not in example}})
        return described

    def to_document(self) -> Document:
        """Return the layout that a terminal, `print` and a notebook show."""
        return lay_out_comparison(self.to_json(), {})

    def to_pandas(self) -> Any:
        """Return a tidy table, with a row for each set, slice and metric."""
        return table_of_comparisons(self.sets)

    def to_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        sets = {name: comparison.to_json() for name, comparison in self.sets.items()}
        for name, result in sets.items():
            if result.get("changed"):
                result["changed"] = self.with_text(name, result["changed"])
        a, b = next(iter(self.sides.values()))
        top: dict[str, Any] = {"format": FORMAT, "kind": "comparison", "verdict": self.verdict}
        top |= {"a": self.names[0], "b": self.names[1]}
        about = {"signature": {"a": a.record.signature, "b": b.record.signature}, "warnings": self.warnings}
        if self.pooled is not None:
            top["pooled"] = self.pooled.to_json()
        if self.checks:
            top["checks"] = {check.name: {"verdict": check.verdict, "reason": check.reason} for check in self.checks}
        whole = {**top, "sets": sets, **self.details, **about}
        if "dtypes" in whole:
            whole["summary"] = summarise(whole)
        return dict(without_home(jsonable(whole)))


def margin_without_targets(margin: Margin) -> Margin:
    """Return the part of a margin that applies to a set without targets."""
    if not isinstance(margin, Mapping):
        return margin
    if own := {name: value for name, value in margin.items() if name in (CHANGED, MOVED, KL)}:
        return own
    raise InputError(f"a set without labels has no {next(iter(margin))}; give one number, or a margin for {CHANGED}")


def compare_runs(
    a: Mapping[str, Side],
    b: Mapping[str, Side],
    names: tuple[str, str],
    metrics: Metrics | None,
    margin: Margin,
    higher_is_better: str | Sequence[str] = (),
    lower_is_better: str | Sequence[str] = (),
    confidence: float = LEVEL,
) -> ComparedRun:
    """Compare the sets of the same name. Two runs of one set each are compared whatever they call it."""
    b = {name: runs[1][1] for name, runs in same_sets([("a", a), ("b", b)]).items()}
    sets, firsts = {}, {name: side.record for name, side in a.items()}
    for name in a:
        with blaming(name):
            records, tables = (a[name].record, b[name].record), (a[name].predictions, b[name].predictions)
            compare = functools.partial(compare_silently, *records, confidence=confidence, predictions=tables)
            if TARGET_HASH in records[0].table.column_names or records[0].metrics:
                sets[name] = compare(*options_of_task(firsts, name, metrics, margin, higher_is_better, lower_is_better))
            else:
                sets[name] = compare(None, margin_without_targets(margin))
    warnings = dict.fromkeys(warning for comparison in sets.values() for warning in comparison.warnings)
    paired = {name: ([each.records[0]], [each.records[1]]) for name, each in sets.items()}
    sides = {name: (a[name], b[name]) for name in a}
    return ComparedRun(sets, sides, names, list(warnings), pooled=pool(sets, paired, confidence))


def compare_runs_or_recipes(
    a: Sequence[tuple[str, Mapping[str, Side]]],
    b: Sequence[tuple[str, Mapping[str, Side]]],
    names: tuple[str, str],
    metrics: Metrics | None,
    margin: Margin,
    higher_is_better: str | Sequence[str] = (),
    lower_is_better: str | Sequence[str] = (),
    confidence: float = LEVEL,
) -> ComparedRun:
    """Compare two lists of runs set by set. Each run is its label and its sets, and several are a recipe's seeds."""
    options = metrics, margin, higher_is_better, lower_is_better
    set_names = differing_set_names([*a, *b])
    details = {"set_names": set_names} if set_names else {}
    if len(a) == len(b) == 1:
        return replace(compare_runs(a[0][1], b[0][1], names, *options, confidence), details=details)
    by_set = same_sets([(label, {name: side.record for name, side in run.items()}) for label, run in (*a, *b)])
    sets, paired, firsts = {}, {}, {name: runs[0][1] for name, runs in by_set.items()}
    for name, runs in by_set.items():
        old, new = runs[: len(a)], runs[len(a) :]
        with blaming(name):
            sets[name] = compare_recipes(old, new, *options_of_task(firsts, name, *options), confidence)
        paired[name] = [deduplicate(record) for _, record in old], [deduplicate(record) for _, record in new]
    sides = {name: (Side(each.records[0]), Side(each.records[1])) for name, each in sets.items()}
    warnings = dict.fromkeys(warning for each in sets.values() for warning in each.warnings)
    return ComparedRun(sets, sides, names, list(warnings), details, pooled=pool(sets, paired, confidence))
