"""Which of the model's outputs each label in the data means."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from steelyard.errors import InputError, suggest
from steelyard.files.labels import is_numeral
from steelyard.files.spellings import (
    as_typed_where,
    class_key,
    listed,
    may_be_distinct,
    positive_place,
    spelled_several_ways,
)
from steelyard.text.tasks import Task

_BOOLEANS = ("false", "true")


def number_of(label: str) -> int | None:
    """Return the class id that a label spells, such as `1`, `1.0`, `true` or `LABEL_1`; None if it is a name."""
    key = class_key(label)
    if key in _BOOLEANS:
        return _BOOLEANS.index(key)
    return int(key) if re.fullmatch(r"[0-9]{1,9}", key) else None


def find_name(label: str, names: Sequence[str]) -> int | None:
    """Return the position of the name that is spelled most like the label; None if none is, or several are equally."""
    if label in names:
        return names.index(label)
    for key in (class_key, lambda name: class_key(name).casefold()):
        if (wanted := key(label)) in (keys := list(map(key, names))):
            return keys.index(wanted) if keys.count(wanted) == 1 else None
    return None


def find_label(label: str, names: Sequence[str]) -> int | None:
    """The position of a label among names: by its name if it is there, else by the number that it spells."""
    found = find_name(label, names)
    return _as_id(label, names) if found is None else found


def _as_id(label: str, names: Sequence[str]) -> int | None:
    number = number_of(label)
    if number is not None and class_key(label) in _BOOLEANS:
        if len(names) != 2:
            return None
        true_comes_first = positive_place(names) == 0 or class_key(names[0]) == "entailment"
        return 1 - number if true_comes_first else number
    return number if number is not None and number < len(names) else None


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
    pairs = _pairs(label_map, model, lambda label: find_label(label, task.labels))
    known = {class_key(name) for name in (*found, *task.labels, *model)}
    for name in (name for pair in label_map.items() for name in pair):
        if class_key(name) not in known and number_of(name) is None:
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


def targets_by_name(found: Mapping[str, str], names: Mapping[str, str], classes: Sequence[str]) -> dict[str, int]:
    """Return the class of each numbered label by the name that its file gives it, where that overturns the number.

    Args:
        found: Each label in the data, and where it first occurs.
        names: The file's name for each number.
        classes: The classes that are scored.
    """
    places = {number: find_name(name, classes) for number, name in names.items()}
    if (own := positive_place(list(names.values()))) is not None and (theirs := positive_place(classes)) is not None:
        places = {str(own): theirs, str(1 - own): 1 - theirs}
    if all(place in (None, int(number)) for number, place in places.items()):
        return {}
    targets = {}
    for label, where in found.items():
        if (place := places.get(class_key(label))) is None:
            what = f"{where}: the label {label!r}, which the file names {names.get(class_key(label), label)!r},"
            raise _unsettled(what, sorted(found), classes)
        targets[label] = place
    return targets


def _mapped_name(
    label: str, label_map: Mapping[str, str], model: Sequence[str], outputs: Sequence[tuple[int, ...]]
) -> int | None:
    """The GLUE class of a label that is not GLUE's, by way of the output that the map gives it."""
    values = [value for key, value in label_map.items() if class_key(key) == class_key(label)]
    output = find_label(values[0], model) if values else None
    return next((index for index, ids in enumerate(outputs) if output in ids), None)


def _check_numbering(found: Mapping[str, str], model: Sequence[str]) -> None:
    """Refuse numbers in the data that need not be the model's ids."""
    keys = set(map(class_key, found))
    if len(model) > 2 and keys == set(map(str, range(1, len(model)))):
        doubt = f"may count the model's {len(model)} classes from 0 or from 1"
    elif keys and keys <= {"0", "1"} and positive_place(model) == 0:
        doubt = f"may mean no and yes, or be the model's ids, in which {model[0]!r} is 0"
    else:
        return
    raise InputError(
        f"{next(iter(found.values()))}: the labels {listed(sorted(found))} {doubt}; {_remedy(sorted(found))}"
    )


def _match_own(found: Mapping[str, str], model: Sequence[str], label_map: Mapping[str, str]) -> LabelMapping:
    apart = set().union(*map(spelled_several_ways, (model, label_map, label_map.values())))
    key = as_typed_where(apart, class_key)
    spellings = {key(label): label for label in found}
    labels = [spellings[each] for each in sorted(spellings)]
    pairs = _pairs(label_map, model, lambda label: _place_in_data(label, labels, apart))
    if found and label_map and not pairs:
        raise InputError(
            f"--label-map names none of the data's labels, which are {listed(sorted(found))}; put those before each ="
        )
    mapped = {key(labels[index]) for index, _ in pairs}
    for each, own in spelled_several_ways(label for label in found if key(label) not in mapped).items():
        if is_numeral(each) and may_be_distinct(each, own) and not own.issubset(model):
            raise InputError(
                f"{found[min(own)]}: the labels {listed(sorted(own))} may be one class or several; "
                "give the model's label for each with --label-map"
            )
    # Numbers are names only if all of them are: against a model of "1" to "5", the data's 0 to 4 are ids.
    by_id = not set(map(class_key, model)).issuperset(map(class_key, labels))
    unnamed = all(name.casefold().startswith("label_") for name in model)
    if not label_map and (by_id or unnamed) and not any(label in model for label in found):
        _check_numbering(found, model)
    chosen: dict[str, tuple[int, ...]] = {}
    for label, place in found.items():
        ids = tuple(sorted({output for index, output in pairs if key(labels[index]) == key(label)}))
        if by_id and class_key(label).isdecimal():
            output = _as_id(label, model)
        else:
            output = find_name(label, model) if class_key(label) in apart else find_label(label, model)
        if not ids and output is None:
            raise _unsettled(f"{place}: the label {label!r}", sorted(found), model)
        chosen[label] = ids or (output or 0,)
    groups = {(output,) for output in range(len(model)) if all(output not in ids for ids in chosen.values())}
    outputs = tuple(sorted(groups | set(chosen.values())))
    if sum(map(len, outputs)) > len(model):
        raise InputError("--label-map gives one output to two classes; name every label of the data in it")
    if positive_place(model) == 0:  # the metrics of two classes are those of class 1
        outputs = outputs[::-1]
    classes = tuple("+".join(model[output] for output in ids) for ids in outputs)
    targets = {label: outputs.index(ids) for label, ids in chosen.items()}
    return LabelMapping(classes, outputs, targets, {label: _show(chosen[label], model) for label in sorted(chosen)})


def _place_in_data(label: str, data: Sequence[str], apart: Collection[str]) -> int | None:
    if class_key(label) in apart:
        return data.index(label) if label in data else None
    return find_name(label, data)


def _pairs(
    label_map: Mapping[str, str], model: Sequence[str], in_data: Callable[[str], int | None]
) -> list[tuple[int, int]]:
    """Return the map as (place among the data's labels, output). It may name labels that this data happens to lack."""
    directions = [list(label_map.items()), [(value, key) for key, value in label_map.items()]]
    if all(name in model and name.casefold().startswith("label_") for name in label_map):
        directions.reverse()
    readings = []
    for entries in directions:
        pairs = [(in_data(label), find_label(name, model)) for label, name in entries]
        if all(output is not None for _, output in pairs):
            readings.append([(label, output) for label, output in pairs if label is not None and output is not None])
    if not readings:
        unknown = next(value for value in label_map.values() if find_label(value, model) is None)
        raise InputError(f"--label-map: the model has no label {unknown!r}; it has {listed(model)}, numbered from 0")
    return max(readings, key=len)


def _show(outputs: Sequence[int], model: Sequence[str]) -> str:
    return " + ".join(f"{model[output]} ({output})" for output in outputs)


def _remedy(data: Sequence[str]) -> str:
    example = ",".join(f"{label:.40}=?" for label in data[:3])
    return f"say which is which with --label-map {example}, giving the model's name or number for each"


def _unsettled(what: str, data: Sequence[str], model: Sequence[str]) -> InputError:
    return InputError(f"{what} matches none of the model's labels ({listed(model)}); {_remedy(data)}")
