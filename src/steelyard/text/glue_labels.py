"""Matching a GLUE task's fixed classes to a model's outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from steelyard.errors import InputError, option, suggest
from steelyard.files.spellings import class_key, listed
from steelyard.runner.labels import (
    LabelMapping,
    describe_outputs,
    find_label,
    label_map_pairs,
    number_of,
    unmatched_label,
)
from steelyard.text.glue import GlueTask


def match_glue_labels(
    task: GlueTask, found: Mapping[str, str], model: Sequence[str], label_map: Mapping[str, str]
) -> LabelMapping:
    """Match labels as `match_labels` does, but to the task's classes. A number stands for the hub's name."""
    pairs = label_map_pairs(label_map, model, lambda label: find_label(label, task.labels))
    known = {class_key(name) for name in (*found, *task.labels, *model)}
    for name in (name for pair in label_map.items() for name in pair):
        if class_key(name) not in known and number_of(name) is None:
            raise InputError(
                f"{option('label_map')}: {name!r} is no label of {task.name}; {suggest(name, task.labels)}"
            )
    unnamed = all(number_of(name) == index for index, name in enumerate(model))
    outputs = []
    for index, name in enumerate(task.labels):
        ids = [output for label, output in pairs if label == index]
        by_name = index if unnamed and not task.spelled and len(model) == len(task.labels) else find_label(name, model)
        if not ids and by_name is not None and all(by_name != output for _, output in pairs):
            ids = [by_name]
        if not ids:
            raise unmatched_label(f"{task.name}'s label {name!r}", task.labels, model)
        outputs.append(tuple(ids))
    used = [output for ids in outputs for output in ids]
    if len(set(used)) < len(used):
        raise InputError(f"{option('label_map')} gives two of {task.name}'s labels to one output; each needs its own")
    targets = {}
    for label, place in found.items():
        if (target := find_label(label, task.labels)) is None:
            target = _mapped_name(label, label_map, model, outputs)
        if target is None:
            raise InputError(
                f"{place}: {label!r} is not a label of {task.name}, which has {listed(task.labels)} or their numbers "
                f"from 0; for other labels use {option('task', 'classification')}"
            )
        targets[label] = target
    spare = [output for output in range(len(model)) if output not in used]
    classes = (*task.labels, *(model[output] for output in spare))
    shown = {name: describe_outputs(ids, model) for name, ids in zip(task.labels, outputs, strict=True)}
    return LabelMapping(classes, (*outputs, *((output,) for output in spare)), targets, shown)


def _mapped_name(
    label: str, label_map: Mapping[str, str], model: Sequence[str], outputs: Sequence[tuple[int, ...]]
) -> int | None:
    """Return the GLUE class of a label that is not GLUE's, by way of the output that the map gives it."""
    values = [value for key, value in label_map.items() if class_key(key) == class_key(label)]
    output = find_label(values[0], model) if values else None
    return next((index for index, ids in enumerate(outputs) if output in ids), None)
