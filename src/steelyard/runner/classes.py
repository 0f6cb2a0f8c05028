"""The steps of any task that gives each example one class: its targets, its logits, and what is scored of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.arrays.frameworks import to_numpy, widen
from steelyard.errors import InputError, option
from steelyard.files import Column
from steelyard.files.spellings import class_key
from steelyard.models.protocol import Arrays, Model, ModelInfo, wrong_shape
from steelyard.record.columns import Table, from_column
from steelyard.runner.labels import match_labels, targets_by_name
from steelyard.runner.metric_inputs import MetricInputs
from steelyard.runner.options import option_field
from steelyard.runner.task import GROUP, EncodedSet, Examples, with_columns

_WITHHELD = ("-1", "-")  # on the hub, and in MNLI where the annotators did not agree
_MOST_PLACES = 1000  # Finding the row where a label first occurs takes a pass over the column.


def target_field() -> Any:
    """Declare a task's option `target`."""
    return option_field(None, "The column of targets. Write none if the data has no targets.", "COLUMN")


def label_map_field() -> Any:
    """Declare a task's option `label_map`."""
    return option_field({}, "Which of the model's labels each label in the data stands for.", "DATA=MODEL,...")


def with_class_targets(
    examples: Examples, column: Column, label_map: Mapping[str, str], *, skip_withheld: bool = False
) -> Examples:
    """Return the examples with a column of labels as their targets. If all are withheld or empty, they have none.

    With `skip_withheld`, single examples whose label is withheld are predicted but not scored.
    """
    labels = column.typed_labels(missing=True)
    mapped = set(map(class_key, label_map))
    withheld = [name for name in labels.names if class_key(name) in _WITHHELD and class_key(name) not in mapped]
    if len(withheld) == len(labels.names):
        return examples
    if labels.codes.min() < 0:
        raise column.error(int(labels.codes.argmin()), "is not a label; give one, or remove the row")
    names = [None if skip_withheld and name in withheld else name for name in labels.names]
    places = {name: column.where(labels.first_row(code)) for code, name in enumerate(names[:_MOST_PLACES]) if name}
    places |= {name: f"{column.table.name}, {column}" for name in names[_MOST_PLACES:] if name}
    target, warnings = pa.array(names, pa.string()).take(labels.codes), [*examples.warnings, *column.table.warnings]
    if target.null_count:
        warnings.append(
            f"{target.null_count} examples have the label {' or '.join(withheld)}, which means none; "
            "they are not scored"
        )
    return replace(
        examples,
        table=with_columns(examples.table, target=target),
        columns={**examples.columns, "target": column.name},
        labels=places,
        warnings=warnings,
        class_names=column.class_names(),
    )


def labels_of(sets: Sequence[Examples]) -> dict[str, str]:
    """Return each label in any of the sets, with the place where it first occurs."""
    return {label: place for examples in reversed(sets) for label, place in examples.labels.items()}


def model_classes(info: ModelInfo, label_map: Mapping[str, str]) -> tuple[str, ...]:
    """Return the names of a model's classes. One output is a binary classifier's only if the label map says so."""
    if info.multilabel:
        raise InputError(
            f"{info.spec.source!r} gives each example several labels, and this task scores one; "
            "pass its logits to steelyard.Evaluator with multilabel=True"
        )
    if len(info.labels) == 1 and not label_map:
        raise InputError(
            f"{info.spec.source!r} has one output. For a value, use {option('task', 'regression')}; for the logit of "
            f"a class, name that class 1 and the other 0, as in {option('label_map', 'yes=1,no=0')}"
        )
    return info.labels if len(info.labels) > 1 else ("0", "1")


def match_classes(sets: Sequence[Examples], info: ModelInfo, label_map: Mapping[str, str]) -> dict[str, Any]:
    """Return the label mapping from the sets' labels to the model's own classes."""
    return asdict(match_labels(labels_of(sets), model_classes(info, label_map), label_map))


def encode_targets(examples: Examples, label_mapping: Mapping[str, Any], label_map: Mapping[str, str]) -> EncodedSet:
    """Return the set with class ids for targets. Numbers stand for the names that their file gives them."""
    table, classes = examples.table, label_mapping["classes"]
    targets, shown = label_mapping["targets"], label_mapping["shown"]
    if examples.labels:
        if not label_map and (named := targets_by_name(examples.labels, examples.class_names, classes)):
            targets, shown = named, {label: classes[target] for label, target in sorted(named.items())}
        table = with_columns(table, target=pa.array(map(targets.get, table["target"].to_pylist()), pa.int64()))
    return EncodedSet(table, {"labels": shown, "classes": classes})


def predict_logits(model: Model, arrays: Arrays) -> Array:
    """Run a batch, and return its logits as an array whose last axis has an entry for each of the model's labels."""
    head = model.info.head
    logits = widen(to_numpy(model.forward(**arrays)["logits"]))
    expected = (*arrays[head.inputs[0]].shape[: head.axes - 1], len(model.info.labels))
    if expected not in (logits.shape, (*logits.shape, 1)):
        raise wrong_shape(model, logits, str(expected))
    return logits.reshape(expected).copy()  # A view might keep all of the model's activations.


def class_metric_inputs(examples: Table, outputs: Table, label_mapping: Mapping[str, Any]) -> MetricInputs:
    """Return the logits, in the order of the classes, for scoring. A tie goes to the first class.

    The task's own columns of the examples and of the outputs, such as `text` or `thumbnail`, go to the predictions.
    """
    raw, names = from_column(outputs["logits"])[0], list(label_mapping["classes"])
    if raw.shape[1] == 1:
        raw = np.hstack([np.zeros_like(raw), raw])
    logits = np.stack([np.logaddexp.reduce(raw[:, list(ids)], axis=1) for ids in label_mapping["outputs"]], axis=1)
    fields: dict[str, Any] = {"logits": logits}
    classes, shown = pa.array(names, pa.string()), shown_columns(examples) | shown_columns(outputs)
    if "target" in examples.column_names:
        target = examples["target"]
        fields["target"], shown["target"] = target.fill_null(0).to_numpy(), classes.take(target)
        if target.null_count:
            fields["mask"] = target.is_valid()
    shown["prediction"] = classes.take(logits.argmax(axis=1))
    shown["confidence"] = 1 / np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True)).sum(axis=1)
    return MetricInputs(fields, {"classes": names} if len(set(names)) == len(names) else {}, pa.table(shown))


def shown_columns(table: Table) -> dict[str, Any]:
    """Return the columns of a table of examples or outputs that are there only for people to read."""
    hidden = ("target", "sha256", "example", "logits")
    return {name: table[name] for name in table.column_names if name not in hidden and not name.startswith(GROUP)}
