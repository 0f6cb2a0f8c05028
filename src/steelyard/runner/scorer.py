"""From a model's outputs to reports: one for each set, and one for all of them pooled."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.analysis.report import Report
from steelyard.analysis.scoring import report_of
from steelyard.analysis.values import blaming
from steelyard.arrays.frameworks import Array
from steelyard.errors import InputError
from steelyard.evaluator import Evaluator
from steelyard.inputs.keywords import FIELDS
from steelyard.metrics import ClassScores, Statistic
from steelyard.metrics.registry import resolve
from steelyard.runner.scoring import Predicted
from steelyard.runner.sets import POOLED
from steelyard.runs.results import TextRun
from steelyard.text.kinds import KINDS
from steelyard.text.kinds.base import GROUP, Sheet
from steelyard.text.tasks import Task

_MOST_CLASSES_KEPT = 1000
_EXAMPLES_AT_ONCE = 4096  # lists of tags are padded to the longest in one update


@dataclass(frozen=True)
class Scorer:
    """All that turns a plan's outputs into reports. It needs neither the model nor the files."""

    task: Task
    scheme: Mapping[str, Any]
    sheets: Mapping[str, Sheet]
    metrics: Any
    """As `Evaluator` takes them; None for the task's own."""
    interval: float | None
    signature: Mapping[str, Any]

    @property
    def chosen(self) -> dict[str, Any]:
        """The metrics, by name."""
        usual = dict.fromkeys([*self.task.official, *KINDS[self.task.kind].more_metrics(self.scheme)])
        return resolve(list(usual) if self.metrics is None else self.metrics)

    @property
    def identity(self) -> dict[str, Any]:
        """What tells this run from any other. Where the model lies, what it runs on and how it is scored do not."""
        signature = {key: value for key, value in self.signature.items() if key not in ("model", "hardware")}
        columns = {name: sheet.details["columns"] for name, sheet in self.sheets.items()}
        return {**signature, "columns": columns, "labels": self.scheme}

    @property
    def asked(self) -> dict[str, Any]:
        """How the outputs are scored."""
        by = {name.removeprefix(GROUP) for sheet in self.sheets.values() for name in _groups(sheet.table)}
        metrics = {name: metric.key for name, metric in self.chosen.items()}
        return {"metrics": metrics, "interval": self.interval, "by": sorted(by)}

    def ran_on(self, hardware: str) -> Scorer:
        """The scorer of outputs that this hardware made, which need not be this machine's. A shard may have none."""
        return replace(self, signature={**self.signature, "hardware": hardware or self.signature["hardware"]})

    def rehearse(self, width: int) -> None:
        """Score zeros in place of `width` outputs, so that a metric that does not suit the task fails before the run.

        Metrics given as objects may hold a user's code, which must see real outputs only.
        """
        if all(isinstance(metric, str) for metric in self.metrics or ()) and not isinstance(self.metrics, Mapping):
            sheet = min(
                self.sheets.values(), key=lambda sheet: ("target" not in sheet.table.column_names, sheet.outputs)
            )
            table = sheet.table.drop_columns(_groups(sheet.table))
            self._report(table, np.zeros((sheet.outputs, width) if width else sheet.outputs, np.float32), None)

    def faults(self, outputs: Mapping[str, Array]) -> dict[str, str]:
        """For each set in which some outputs are not numbers, which those are. A logit may be minus infinity."""
        found = {}
        for name, (table, values) in self._with_pooled(outputs).items():
            top = values.reshape(len(values), -1).max(axis=1)
            # An infinite loss is a result: a language model has ruled out a token that came.
            broken = np.flatnonzero(np.isnan(top) if values.ndim == 1 else ~np.isfinite(top))
            ids = np.unique(np.searchsorted(KINDS[self.task.kind].output_rows(table).cumsum(), broken, "right"))
            if len(ids):
                what = "NaN" if np.isnan(top[broken[0]]) else "an infinity"
                more = f", and {len(ids) - 1:,} more of the {len(table):,} examples have such outputs" * (len(ids) > 1)
                found[name] = f"outputs for example {ids[0]} hold {what}{more}"
        return found

    def score(
        self,
        outputs: Mapping[str, Array],
        timing: Mapping[str, float],
        warnings: Sequence[str] = (),
        *,
        leave_out: Collection[str] = (),
    ) -> TextRun:
        """The run, with a report for each set."""
        for name, fault in self.faults(outputs).items():
            if name not in leave_out:
                raise InputError(f"{name}: the model's {fault}; check its weights, or try a wider --dtype")
        reports, predictions, notes = {}, {}, list(warnings)
        for name, (table, values) in self._with_pooled(outputs).items():
            if name not in leave_out:
                with blaming(name):
                    reports[name], predictions[name] = self._report(table, values, self.interval)
                own = self.sheets[name].warnings if name in self.sheets else ()
                notes += [f"{name}: {note}" for note in (*own, *reports[name].warnings)]
        details = {name: sheet.details for name, sheet in self.sheets.items()}
        return TextRun(reports, self.signature, timing, notes, details, predictions)

    def _with_pooled(self, outputs: Mapping[str, Array]) -> dict[str, tuple[Any, Array]]:
        """Each set's table and outputs. Several labelled sets make one more, whose ids go on from set to set."""
        sets = {name: (sheet.table, outputs[name]) for name, sheet in self.sheets.items()}
        labelled = [pair for pair in sets.values() if self._labelled(pair[0])]
        if len(labelled) > 1:
            tables, arrays = zip(*labelled, strict=True)
            sets[POOLED] = pa.concat_tables(tables, promote_options="permissive"), np.concatenate(arrays)
        return sets

    def _labelled(self, table: Any) -> bool:
        return "target" in table.column_names or not self.task.target

    def _report(self, table: Any, outputs: Array, interval: float | None) -> tuple[Report, Any]:
        judged = KINDS[self.task.kind].judge(table, outputs, self.scheme)
        shown = {name: table[name] for name in ("text", "text_pair") if name in table.column_names}
        groups = {name: table[name] for name in _groups(table)}
        predictions = pa.table({"id": np.arange(len(table)), **shown, **judged.columns, **groups})
        logits = judged.keywords.get("logits")
        kept: list[Statistic] = [ClassScores()] if logits is not None and logits.shape[1] <= _MOST_CLASSES_KEPT else []
        metrics = self.chosen if self._labelled(table) else {}
        evaluator = Evaluator(metrics, also=kept or ([] if metrics else [Predicted()]))
        taken = FIELDS.union(["classes"], *(metric.statistic.fields for metric in metrics.values()))
        keywords = {key: value for key, value in judged.keywords.items() if key in taken}
        masked = "target" in table.column_names and table["target"].null_count
        for start in range(0, len(table), _EXAMPLES_AT_ONCE):
            part = table.slice(start, _EXAMPLES_AT_ONCE)
            evaluator.update(
                **{key: v if key == "classes" else v[start : start + len(part)] for key, v in keywords.items()},
                ids=np.arange(start, start + len(part)),
                inputs=_inputs(part),
                groups={name.removeprefix(GROUP): part[name] for name in groups},
                mask=part["target"].is_valid() if masked else None,
            )
        record = evaluator.record().signed(self.signature)
        return report_of(record, metrics, interval=interval if len(record) > 1 else None), predictions


def _groups(table: Any) -> list[str]:
    return [name for name in table.column_names if name.startswith(GROUP)]


def _inputs(table: Any) -> list[str]:
    """One text for each example, of which the record keeps a hash."""
    names = (
        ["sha256"] if "sha256" in table.column_names else [n for n in ("text", "text_pair") if n in table.column_names]
    )
    rows = zip(*(table[name].to_pylist() for name in names), strict=True)
    return ["\t".join(cell if isinstance(cell, str) else " ".join(cell or ()) for cell in row) for row in rows]
