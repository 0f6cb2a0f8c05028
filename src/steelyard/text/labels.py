"""Which of the model's outputs each label in the data means."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from steelyard.errors import InputError, suggest
from steelyard.files.labels import label_key
from steelyard.text.tasks import Task

_TRUTH = {"false": 0, "true": 1}
_SHOWN = 12


@functools.lru_cache(1 << 16)  # every label is held against every name
def fold(label: str) -> str:
    """The `label_key` that tells a file's classes apart, less the kind of separator, in which models differ too."""
    return re.sub(r"(?<=.)[\s_-]+", "_", label_key(label))


def number_of(label: str) -> int | None:
    """The class id that a label spells, such as `1`, `1.0`, `true` or `LABEL_1`; None if it is a name."""
    match = re.fullmatch(r"(?:label_)?([0-9]{1,9})", fold(label))
    return int(match[1]) if match else _TRUTH.get(fold(label))


def find_name(label: str, names: Sequence[str]) -> int | None:
    """The position of the name that is spelled most like the label; None if none is the same but for its spelling."""
    for key in (str, fold, lambda name: fold(name).casefold()):
        if (wanted := key(label)) in (keys := list(map(key, names))):
            return keys.index(wanted)
    return None


def find_label(label: str, names: Sequence[str]) -> int | None:
    """The position of a label among names: by its name if it is there, else by the number that it spells."""
    found = find_name(label, names)
    return _as_id(label, names) if found is None else found


def _as_id(label: str, names: Sequence[str]) -> int | None:
    number = number_of(label)
    return number if number is not None and number < len(names) else None


def listed(labels: Iterable[str]) -> str:
    """Labels for a message: the first few."""
    names = [f"{label!r:.40}" for label in labels]
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")


@dataclass(frozen=True)
class LabelMapping:
    """The classes that are scored: GLUE's, numbered as on the hub, or else the model's."""

    classes: tuple[str, ...]
    outputs: tuple[tuple[int, ...], ...]
    """For each class, the model's outputs that stand for it. The probabilities of several are added."""
    targets: Mapping[str, int]
    """The class of each label, as the data spells it."""
    shown: Mapping[str, str]
    """Each label in the data, with the model's name and number for it."""


def match_labels(
    task: Task, found: Mapping[str, str], model: Sequence[str], label_map: Mapping[str, str]
) -> LabelMapping:
    """Match the labels in the data to the model's.

    Args:
        task: For a GLUE task, a number in the data stands for the hub's name; otherwise it is the model's id.
        found: Each label in the data, and where it first occurs.
        model: The model's name for each output.
        label_map: Pairs that override matching by name. They go from the data to the model or, if only that fits,
            from the model to the data.
    """
    if not task.glue:
        return _match_own(found, model, label_map)
    pairs = _pairs(label_map, task.labels, model, by_number=True)
    known = {fold(name) for name in (*found, *task.labels, *model)}
    for name in (name for pair in label_map.items() for name in pair):
        if fold(name) not in known and number_of(name) is None:
            raise InputError(f"--label-map: {name!r} is no label of {task.name}; {suggest(name, task.labels)}")
    unnamed = all(number_of(name) == index for index, name in enumerate(model))
    outputs = []
    for index, name in enumerate(task.labels):
        ids = [output for label, output in pairs if label == index]
        by_name = index if unnamed and not task.spelled and len(model) == len(task.labels) else find_label(name, model)
        if not ids and by_name is not None and all(by_name != output for _, output in pairs):
            ids = [by_name]
        if not ids:
            raise _unsettled(f"{task.name}'s label {name!r}", task.labels, model)
        outputs.append(tuple(ids))
    used = [output for ids in outputs for output in ids]
    if len(set(used)) < len(used):
        raise InputError(f"--label-map gives two of {task.name}'s labels to one output; each needs its own")
    targets = {}
    for label, place in found.items():
        if (target := find_label(label, task.labels)) is None:
            target = _mapped_name(label, label_map, model, outputs)
        if target is None:
            raise InputError(
                f"{place}: {label!r} is not a label of {task.name}, which has {listed(task.labels)} or their numbers "
                "from 0; for other labels use --task classification"
            )
        targets[label] = target
    spare = [output for output in range(len(model)) if output not in used]
    classes = (*task.labels, *(model[output] for output in spare))
    shown = {name: _show(ids, model) for name, ids in zip(task.labels, outputs, strict=True)}
    return LabelMapping(classes, (*outputs, *((output,) for output in spare)), targets, shown)


def _mapped_name(
    label: str, label_map: Mapping[str, str], model: Sequence[str], outputs: Sequence[tuple[int, ...]]
) -> int | None:
    """The GLUE class of a label that is not GLUE's, by way of the output that the map gives it."""
    values = [value for key, value in label_map.items() if fold(key) == fold(label)]
    output = find_label(values[0], model) if values else None
    return next((index for index, ids in enumerate(outputs) if output in ids), None)


def _match_own(found: Mapping[str, str], model: Sequence[str], label_map: Mapping[str, str]) -> LabelMapping:
    labels = sorted({fold(label) for label in found})
    pairs = _pairs(label_map, labels, model, by_number=False)
    if found and label_map and not pairs:
        raise InputError(
            f"--label-map names none of the data's labels, which are {listed(sorted(found))}; put those before each ="
        )
    # Numbers are names only if all of them are: against a model of "1" to "5", the data's 0 to 4 are ids.
    by_id = not {fold(name) for name in model}.issuperset(labels)
    chosen: dict[str, tuple[int, ...]] = {}
    for label, place in found.items():
        ids = tuple(sorted({output for index, output in pairs if labels[index] == fold(label)}))
        output = _as_id(label, model) if by_id and fold(label).isdecimal() else find_label(label, model)
        if not ids and output is None:
            raise _unsettled(f"{place}: the label {label!r}", sorted(found), model)
        chosen[label] = ids or (output or 0,)
    groups = {(output,) for output in range(len(model)) if all(output not in ids for ids in chosen.values())}
    outputs = tuple(sorted(groups | set(chosen.values())))
    if sum(map(len, outputs)) > len(model):
        raise InputError("--label-map gives one output to two classes; name every label of the data in it")
    classes = tuple("+".join(model[output] for output in ids) for ids in outputs)
    targets = {label: outputs.index(ids) for label, ids in chosen.items()}
    return LabelMapping(classes, outputs, targets, {label: _show(chosen[label], model) for label in sorted(chosen)})


def _pairs(
    label_map: Mapping[str, str], data: Sequence[str], model: Sequence[str], *, by_number: bool
) -> list[tuple[int, int]]:
    """The map as (position in `data`, output). It may name labels that this data happens to lack."""

    def in_data(label: str) -> int | None:
        return find_label(label, data) if by_number else find_name(label, data)

    readings = []
    for entries in (list(label_map.items()), [(value, key) for key, value in label_map.items()]):
        pairs = [(in_data(label), find_label(name, model)) for label, name in entries]
        if all(output is not None for _, output in pairs):
            readings.append([(label, output) for label, output in pairs if label is not None and output is not None])
    if not readings:
        unknown = next(value for value in label_map.values() if find_label(value, model) is None)
        raise InputError(f"--label-map: the model has no label {unknown!r}; it has {listed(model)}, numbered from 0")
    return max(readings, key=len)


def _show(outputs: Sequence[int], model: Sequence[str]) -> str:
    return " + ".join(f"{model[output]} ({output})" for output in outputs)


def _unsettled(what: str, data: Sequence[str], model: Sequence[str]) -> InputError:
    example = ",".join(f"{label:.40}=?" for label in data[:3])
    return InputError(
        f"{what} matches none of the model's labels ({listed(model)}); "
        f"say which is which with --label-map {example}, giving the model's name or number for each"
    )
