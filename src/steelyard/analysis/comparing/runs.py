"""Two runs compared set by set, with the text of the examples that changed."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.analysis.comparing.changes import PREDICTION, TARGET
from steelyard.analysis.comparing.comparison import CHANGED, MOVED, compare_silently
from steelyard.analysis.comparing.margins import Margin
from steelyard.analysis.comparing.results import Comparison
from steelyard.analysis.comparing.wording import run_findings
from steelyard.analysis.run import FORMAT
from steelyard.analysis.values import blaming
from steelyard.analysis.verdicts import Verdict, overall
from steelyard.errors import InputError
from steelyard.metrics.registry import Metrics
from steelyard.record.columns import Column, Table, to_column
from steelyard.record.context import ID, PREDICTION_HASH, QUERY, TARGET_HASH, checksums
from steelyard.record.hashing import hash_column
from steelyard.record.record import Record
from steelyard.utils.home import without_home
from steelyard.utils.strict_json import jsonable

_SHOWN = ("text", "text_pair", "target", "prediction")


@dataclass(frozen=True)
class Side:
    """One run's record of a set and, if it was kept, its table of `id`, `text`, `target` and `prediction`."""

    record: Record
    predictions: Table | None = None

    def _rows(self, ids: Column) -> Table | None:
        import pyarrow.compute as pc

        known = self.predictions
        if known is None:
            return None
        if QUERY in self.record.table.column_names:  # an id that occurs under several queries names no one row
            counts = pc.value_counts(known[ID])
            known = known.filter(
                pc.is_in(known[ID], counts.field("values").filter(pc.equal(counts.field("counts"), 1)))
            )
        return known.take(pc.index_in(ids, known[ID].combine_chunks().cast(ids.type)))

    def _look_up(self, ids: Sequence[Any]) -> list[dict[str, Any]]:
        """For each of these examples, what the table has of its text and labels."""
        rows = self._rows(pa.array(ids, self.record.table[ID].type if self.record.has_ids else pa.int64()))
        if rows is None:
            return [{} for _ in ids]
        return list(rows.select([ID, *(name for name in _SHOWN if name in rows.column_names)]).to_pylist())

    def _with_predictions(self) -> Record:
        """The record with the predicted tags, or a hash of the predicted texts, which its counts do not tell."""
        table, known = self.record.table, self.predictions
        if known is None or "prediction" not in known.column_names or PREDICTION in table.column_names:
            return self.record
        kind = known["prediction"].type
        texts = pa.types.is_string(kind) or pa.types.is_large_string(kind)
        if not (pa.types.is_nested(kind) or (texts and PREDICTION_HASH not in table.column_names)):
            return self.record
        rows: Table = self._rows(table[ID] if self.record.has_ids else to_column(np.arange(len(table))))
        if rows[ID].null_count:
            return self.record
        if texts:
            columns = {PREDICTION_HASH: checksums(hash_column(rows["prediction"].cast(pa.large_string())))}
        else:
            names = {PREDICTION: "prediction", TARGET: "target"}
            columns = {ours: rows[theirs] for ours, theirs in names.items() if theirs in rows.column_names}
        for name, column in columns.items():
            table = table.append_column(name, column)
        return dataclasses.replace(self.record, table=table)


@dataclass(frozen=True, repr=False)
class ComparedRun:
    """What `steelyard compare` and `steelyard verify` find: a comparison for each set.

    Attributes:
        sides: for each set, a's and b's `record` and table of `predictions`.
        names: what a and b are.
        details: what else was measured: for `verify`, `speed`, `size`, `batching` and perhaps `layers`.
    """

    sets: Mapping[str, Comparison]
    sides: Mapping[str, tuple[Side, Side]]
    names: tuple[str, str]
    warnings: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def verdict(self) -> Verdict | None:
        """The worst of the sets' verdicts."""
        return overall(comparison.verdict for comparison in self.sets.values())

    def __repr__(self) -> str:
        return "\n".join([*(f"{name}: {each!r}" for name, each in self.sets.items()), *run_findings(self.details)])

    def _with_text(self, name: str, examples: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Changed examples of a set, with their text, and with their labels where the record has none to show."""
        old, new = (side._look_up([example[ID] for example in examples]) for side in self.sides[name])
        described = []
        for example, ours, theirs in zip(examples, old, new, strict=True):
            known = {**theirs, **ours, "prediction": None, "a": ours.get("prediction"), "b": theirs.get("prediction")}
            described.append({**example, **{k: v for k, v in known.items() if v is not None and k not in example}})
        return described

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        sets = {name: comparison.to_json() for name, comparison in self.sets.items()}
        for name, result in sets.items():
            result |= {"changed": self._with_text(name, result["changed"])} if result.get("changed") else {}
        a, b = next(iter(self.sides.values()))
        top = {"format": FORMAT, "kind": "comparison", "verdict": self.verdict, "a": self.names[0], "b": self.names[1]}
        about = {"signature": {"a": a.record.signature, "b": b.record.signature}, "warnings": self.warnings}
        return dict(without_home(jsonable({**top, "sets": sets, **self.details, **about})))


def margin_without_targets(margin: Margin) -> Margin:
    """What a margin says of a set that has no targets."""
    if not isinstance(margin, Mapping):
        return margin
    if own := {name: value for name, value in margin.items() if name in (CHANGED, MOVED)}:
        return own
    raise InputError(f"a set without labels has no {next(iter(margin))}; give one number, or a margin for {CHANGED}")


def compare_runs(
    a: Mapping[str, Side],
    b: Mapping[str, Side],
    names: tuple[str, str],
    metrics: Metrics | None,
    margin: Margin,
    higher_is_better: Sequence[str] = (),
    lower_is_better: Sequence[str] = (),
) -> ComparedRun:
    """Compare the sets of the same name. Two runs of one set each are compared whatever they call it."""
    if len(a) == len(b) == 1:
        b = dict(zip(a, b.values(), strict=True))
    if a.keys() != b.keys() or not a:
        raise InputError(
            f"a has the sets {', '.join(a) or '(none)'}, and b has {', '.join(b) or '(none)'}; "
            "name those to compare with --sets"
        )
    sets = {}
    for name in a:
        with blaming(name):
            labelled = TARGET_HASH in a[name].record.table.column_names or a[name].record.metrics
            records = a[name]._with_predictions(), b[name]._with_predictions()
            if labelled:
                sets[name] = compare_silently(*records, metrics, margin, higher_is_better, lower_is_better)
            else:
                sets[name] = compare_silently(*records, margin=margin_without_targets(margin))
    warnings = dict.fromkeys(warning for comparison in sets.values() for warning in comparison.warnings)
    return ComparedRun(sets, {name: (a[name], b[name]) for name in a}, names, list(warnings))
