"""From a model's outputs to a run: a report for each set, and one for all of them pooled."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import steelyard
from steelyard.analysis.report import Report
from steelyard.analysis.run import POOLED, Run
from steelyard.analysis.values import blaming
from steelyard.errors import InputError, option
from steelyard.metrics import Metric
from steelyard.metrics.registry import resolve
from steelyard.models import machine
from steelyard.models.protocol import ModelInfo
from steelyard.record.columns import Table, from_column, take, to_column
from steelyard.runner.metric_inputs import MetricInputs
from steelyard.runner.outputs import describe_non_numbers
from steelyard.runner.plan import Plan
from steelyard.runner.scoring import score_set
from steelyard.runner.sets import is_labelled
from steelyard.runner.settings import ScoringOptions, Settings
from steelyard.runner.task import GROUP, EncodedSet, Examples, Task, group_names, with_columns
from steelyard.utils.home import without_home

IN_SAMPLE = "in_sample"
"""The column that marks which of a set's examples are scored, if not all are. They keep their ids."""

_PACKAGES = ("torch", "transformers", "tokenizers", "numpy")


@dataclass(frozen=True)
class Scorer:
    """All that turns a plan's outputs into reports. It needs neither the model nor the files."""

    task: Task
    label_mapping: Mapping[str, Any]
    sets: Mapping[str, EncodedSet]
    options: ScoringOptions
    signature: Mapping[str, Any]
    model_warnings: Sequence[str] = ()

    @property
    def metrics(self) -> dict[str, Metric]:
        """The metrics, by name."""
        usual = self.task.default_metrics(self.label_mapping)
        asked = usual if self.options.metrics is None else self.options.metrics
        if isinstance(asked, Mapping):
            return resolve({name: self._configured(each) for name, each in asked.items()})
        return resolve(list(map(self._configured, asked)))

    def _configured(self, metric: Any) -> Any:
        return self.task.configure_metric(metric) if isinstance(metric, str) else metric

    @property
    def identity(self) -> dict[str, Any]:
        """What tells this run from any other. Where the model lies, what it runs on and how it is scored do not."""
        signature = {key: value for key, value in self.signature.items() if key not in ("model", "hardware")}
        columns = {name: each.details["columns"] for name, each in self.sets.items()}
        return {**signature, "columns": columns, "labels": self.label_mapping}

    @property
    def scoring_identity(self) -> dict[str, Any]:
        """How the outputs are scored, on which the shards of one run must agree."""
        by = {name.removeprefix(GROUP) for each in self.sets.values() for name in group_names(each.table)}
        metrics = {name: metric.key for name, metric in self.metrics.items()}
        return {"metrics": metrics, "interval": self.options.interval, "by": sorted(by)}

    def on_hardware(self, hardware: Collection[str]) -> tuple[Scorer, list[str]]:
        """Return the scorer of outputs that were made on this hardware, and a warning if it is of several kinds."""
        kinds = sorted(set(hardware)) or [self.signature["hardware"]]
        scorer = replace(self, signature={**self.signature, "hardware": " + ".join(kinds)})
        mixed = f"the batches ran on different hardware ({' + '.join(kinds)}), whose last bits may differ"
        return scorer, [mixed] if len(kinds) > 1 else []

    def dry_run(self, model_info: ModelInfo) -> dict[str, Report]:
        """Score placeholder outputs of the smallest set, so that an unsuitable metric fails before the model runs.

        Metrics that are given as objects may hold a user's code, which must see real outputs only.
        """
        metrics = self.options.metrics
        if isinstance(metrics, Mapping) or not all(isinstance(metric, str) for metric in metrics or ()):
            return {}
        tables = {name: each.table.drop_columns(group_names(each.table)) for name, each in self.sets.items()}
        name = min(tables, key=lambda name: (not is_labelled(self.task, tables[name]), len(tables[name])))
        outputs = self.task.placeholder_outputs(tables[name], model_info)
        outputs = with_columns(outputs, example=to_column(np.arange(len(outputs))))
        return {name: self._report(tables[name], outputs, None)[0]}

    def find_non_numbers(self, outputs: Mapping[str, Table]) -> dict[str, str]:
        """Return a description for each set in which some outputs are not numbers."""
        sets = self._with_pooled(outputs).items()
        return {name: found for name, (table, rows) in sets if (found := describe_non_numbers(rows, len(table)))}

    def score(
        self,
        outputs: Mapping[str, Table],
        timing: Mapping[str, float],
        warnings: Sequence[str] = (),
        *,
        leave_out: Collection[str] = (),
    ) -> Run:
        """Return the run, with a report for each set but those to `leave_out`."""
        for name, fault in self.find_non_numbers(outputs).items():
            if name not in leave_out:
                raise InputError(f"{name}: the model's {fault}; check its weights, or try a wider {option('dtype')}")
        reports, predictions, notes = {}, {}, [*self.model_warnings, *warnings]
        details = {name: dict(each.details) for name, each in self.sets.items()}
        for name, (table, rows) in self._with_pooled(outputs).items():
            if name not in leave_out:
                with blaming(name):
                    reports[name], predictions[name], inputs = self._report(table, rows, self.options.interval)
                if name in self.sets:
                    details[name] |= inputs.details
                    notes += [f"{name}: {note}" for note in (*self.sets[name].warnings, *inputs.warnings)]
                notes += [f"{name}: {note}" for note in reports[name].warnings]
        return Run(reports, self.signature, timing, notes, details, predictions)

    def further_files(self, run: Run) -> dict[str, str]:
        """Return the task's own files for the folder of a run."""
        return self.task.further_files({name: run.predictions[name] for name in self.sets}, self.label_mapping)

    def _with_pooled(self, outputs: Mapping[str, Table]) -> dict[str, tuple[Table, Table]]:
        """Return each set's examples and outputs. Several labelled sets make one more, whose ids run through all."""
        sets = {name: (each.table, outputs[name]) for name, each in self.sets.items()}
        tables: list[Table] = []
        renumbered = []
        for table, rows in sets.values():
            if is_labelled(self.task, table):
                renumbered.append(with_columns(rows, example=pc.add(rows["example"], sum(map(len, tables)))))
                tables.append(table)
        if len(tables) > 1:
            sets[POOLED] = pa.concat_tables(tables, promote_options="permissive"), pa.concat_tables(renumbered)
        return sets

    def _report(self, examples: Table, outputs: Table, interval: float | None) -> tuple[Report, Table, MetricInputs]:
        """Return a set's report, its table of predictions, and what was scored."""
        ids = np.arange(len(examples))
        if IN_SAMPLE in examples.column_names:
            ids = np.flatnonzero(examples[IN_SAMPLE].to_numpy())
            places = np.searchsorted(ids, from_column(outputs["example"])[0])
            examples = take(examples.drop_columns(IN_SAMPLE), ids)
            outputs = with_columns(outputs, example=to_column(places))
        inputs = self.task.to_metric_inputs(examples, outputs, self.label_mapping)
        groups = {name: examples[name] for name in group_names(examples)}
        fields = {"ids": ids, "groups": {name.removeprefix(GROUP): cells for name, cells in groups.items()}}
        if "sha256" in examples.column_names:
            fields["inputs"] = examples["sha256"]
        inputs = replace(inputs, fields={**fields, **inputs.fields})
        scored = np.count_nonzero(inputs.fields["mask"]) if "mask" in inputs.fields else len(ids)
        report = score_set(
            inputs, self.metrics, interval=interval if scored > 1 or inputs.windows else None, signature=self.signature
        )
        shown = pa.table({"id": ids}) if inputs.predictions is None else inputs.predictions.add_column(0, "id", [ids])
        return report, with_columns(shown, **groups), inputs


def make_scorer(info: ModelInfo, sets: Mapping[str, Examples], plan: Plan, settings: Settings) -> Scorer:
    """Return the scorer of a model's outputs. Its signature has all that their bits depend on."""
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    signature = {
        "model": without_home(info.spec.source),
        "revision": info.revision,
        "task": plan.task.name,
        "official": list(plan.task.official_metrics),
        "data": {name: examples.sha256 for name, examples in sets.items()},
        "limit": settings.selection.limit,
        "plan": plan.signature,
        "dtype": info.dtype,
        "threads": info.spec.threads,
        "hardware": machine.describe(info.spec.device),
        "versions": {"steelyard": steelyard.__version__, **versions},
    }
    return Scorer(plan.task, plan.label_mapping, plan.sets, settings.scoring, signature, info.warnings)
