"""The task `classification`, and eight of GLUE's: one class for a text or a pair."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from steelyard.files.sets import File
from steelyard.models.protocol import ModelInfo
from steelyard.record.columns import Table
from steelyard.runner import classes
from steelyard.runner.metric_inputs import MetricInputs
from steelyard.runner.task import EncodedSet, Examples, Items, Selection
from steelyard.text.columns import PAIR_NAMES, TARGET_NAMES, TEXT_NAMES, ColumnNames, find_columns
from steelyard.text.glue_labels import match_glue_labels
from steelyard.text.sentences import SentenceTask
from steelyard.text.task import example_texts

_COLUMNS = ColumnNames(TEXT_NAMES, PAIR_NAMES, (*TARGET_NAMES, "class", "sentiment", "category"))


@dataclass(frozen=True, kw_only=True)
class Classification(SentenceTask):
    """Text classification. The classes are GLUE's for its tasks, and otherwise the model's."""

    label_map: Mapping[str, str] = classes.label_map_field()

    @property
    def official_metrics(self) -> Sequence[str]:
        return self.glue.official if self.glue else ("accuracy",)

    def default_metrics(self, label_mapping: Mapping[str, Any]) -> Sequence[str]:
        """Return the official metrics and the usual ones. With two classes, class 1 is the positive one."""
        by_class = ("f1", "auroc") if len(label_mapping["classes"]) == 2 else ("f1_macro",)
        return (*self.official_metrics, "accuracy", *by_class, "cross_entropy")

    def read(self, files: Sequence[File], selection: Selection) -> Examples:
        """Read a set. One whose labels are all withheld or empty is unlabelled."""
        columns = find_columns(self, self.glue.columns if self.glue else _COLUMNS, files, selection)
        examples = columns.examples(columns.text.strings())
        if columns.target is None:
            return examples
        return classes.with_class_targets(examples, columns.target, self.label_map, skip_withheld=bool(self.glue))

    def match_labels(self, sets: Sequence[Examples], model_info: ModelInfo) -> dict[str, Any]:
        if self.glue is None:
            return classes.match_classes(sets, model_info, self.label_map)
        names = classes.model_classes(model_info, self.label_map)
        return asdict(match_glue_labels(self.glue, classes.labels_of(sets), names, self.label_map))

    def prepare(
        self, examples: Examples, model_info: ModelInfo, label_mapping: Mapping[str, Any]
    ) -> tuple[EncodedSet, Items]:
        return self.tokenize(examples, classes.encode_targets(examples, label_mapping, self.label_map), model_info)

    def to_metric_inputs(self, examples: Table, outputs: Table, label_mapping: Mapping[str, Any]) -> MetricInputs:
        inputs = classes.class_metric_inputs(examples, outputs, label_mapping)
        return replace(inputs, fields={**inputs.fields, "inputs": example_texts(examples)})
