"""One class for a text or a pair."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays.frameworks import Array
from steelyard.errors import InputError
from steelyard.files.source import Source
from steelyard.files.spellings import class_key
from steelyard.models.base import Head, Model
from steelyard.runner.settings import Settings
from steelyard.text.kinds import sentences
from steelyard.text.kinds.base import Encoding, Examples, Judged, with_columns
from steelyard.text.kinds.columns import find_columns
from steelyard.text.labels import match_labels, targets_by_name
from steelyard.text.tasks import Task

HEAD: Head = "sequence"
output_rows = sentences.output_rows
_WITHHELD = ("-1", "-")  # on the hub, and in MNLI where the annotators did not agree


def more_metrics(scheme: Mapping[str, Any]) -> Sequence[Any]:
    """With two classes, class 1 is the positive one."""
    return ("accuracy", *(("f1", "auroc") if len(scheme["classes"]) == 2 else ("f1_macro",)), "cross_entropy")


def read(task: Task, sources: Sequence[Source], settings: Settings) -> Examples:
    """A set whose labels are all withheld or empty is unlabelled."""
    columns = find_columns(task, sources, settings)
    texts = columns.text.strings()
    if columns.target is None:
        return columns.examples(texts)
    labels = columns.target.typed_labels(missing=True)
    mapped = set(map(class_key, settings.label_map))
    withheld = [name for name in labels.names if class_key(name) in _WITHHELD and class_key(name) not in mapped]
    if len(withheld) == len(labels.names):
        return columns.examples(texts)
    if labels.codes.min() < 0:
        raise columns.target.error(int(labels.codes.argmin()), "is not a label; give one, or remove the row")
    names = [None if task.glue and name in withheld else name for name in labels.names]
    places = {name: columns.target.where(labels.first_row(code)) for code, name in enumerate(names[:1000]) if name}
    places |= {name: f"{columns.table.name}, {columns.target}" for name in names[1000:] if name}
    target = pa.array(names, pa.string()).take(labels.codes)
    note = f"{target.null_count} examples have the label {' or '.join(withheld)}, which means none; they are not scored"
    examples = columns.examples(texts, target, places, [note] if target.null_count else [])
    return replace(examples, class_names=columns.target.class_names())


def match(task: Task, labels: Mapping[str, str], model: Model, settings: Settings) -> dict[str, Any]:
    """A model with one output is taken for a binary classifier only if the user says which label it stands for."""
    if model.multilabel:
        raise InputError(
            f"{model.spec.source!r} gives each example several labels, and --task {task.name} scores one; "
            "pass its logits to steelyard.Evaluator with multilabel=True"
        )
    if len(model.labels) == 1 and not settings.label_map:
        raise InputError(
            f"{model.spec.source!r} has one output. For a value, use --task regression or stsb; for the logit of a "
            "class, name that class 1 and the other 0, as in --label-map yes=1,no=0"
        )
    names = model.labels if len(model.labels) > 1 else ("0", "1")
    return asdict(match_labels(task, labels, names, settings.label_map))


def encode(examples: Examples, model: Model, scheme: Mapping[str, Any], settings: Settings) -> Encoding:
    """Targets become class ids."""
    table = examples.table
    if examples.labels:
        if not settings.label_map and (
            named := targets_by_name(examples.labels, examples.class_names, scheme["classes"])
        ):
            shown = {label: scheme["classes"][target] for label, target in sorted(named.items())}
            scheme = {**scheme, "targets": named, "shown": shown}
        ids = [scheme["targets"].get(label) for label in table["target"].to_pylist()]
        table = with_columns(table, target=pa.array(ids, pa.int64()))
    return sentences.encode(examples, table, model, settings, {"labels": scheme["shown"], "classes": scheme["classes"]})


def judge(table: Any, outputs: Array, scheme: Mapping[str, Any]) -> Judged:
    """The logits, in the order of the classes. A tie goes to the first class."""
    if outputs.shape[1] == 1:
        outputs = np.hstack([np.zeros_like(outputs), outputs])
    logits = np.stack([np.logaddexp.reduce(outputs[:, list(ids)], axis=1) for ids in scheme["outputs"]], axis=1)
    confidence = 1 / np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True)).sum(axis=1)
    classes, predicted = pa.array(scheme["classes"], pa.string()), logits.argmax(axis=1)
    keywords: dict[str, Any] = {"logits": logits}
    if len(set(scheme["classes"])) == len(classes):
        keywords["classes"] = list(scheme["classes"])
    columns = {"prediction": classes.take(predicted), "confidence": confidence}
    if "target" in table.column_names:
        keywords["target"] = table["target"].fill_null(0).to_numpy()
        columns = {"target": classes.take(table["target"]), **columns}
    return Judged(keywords, columns)
