"""Which of the model's outputs each label in the data means."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from steelyard.errors import InputError, on_command_line, option
from steelyard.files.labels import is_numeral
from steelyard.files.spellings import (
    as_typed_where,
    class_key,
    listed,
    may_be_distinct,
    positive_place,
    spelled_several_ways,
)

_BOOLEANS = ("false", "true")


def number_of(label: str) -> int | None:
    """Return the class id that a label spells, such as `1`, `1.0`, `true` or `LABEL_1`; None if it is a name."""
    key = class_key(label)
    if key in _BOOLEANS:
        return _BOOLEANS.index(key)
    return int(key) if re.fullmatch(r"[0-9]{1,9}", key) else None


def find_names(label: str, names: Sequence[str]) -> list[int]:
    """Return the positions of the names that are spelled most like the label.

    A name may list synonyms between commas, as ImageNet's do. The first of them counts as the name itself does, and
    the others only if nothing else matches.
    """
    key = class_key(label)
    tables = zip(_spellings(tuple(names)), (label, label, key, key.casefold(), key), strict=True)
    return next((places[spelling] for places, spelling in tables if spelling in places), [])


@functools.lru_cache(8)
def _spellings(names: tuple[str, ...]) -> list[dict[str, list[int]]]:
    """Return the positions of the names under each way to spell them, from the closest way to the loosest."""
    tables: list[dict[str, list[int]]] = [{} for _ in range(5)]
    for index, name in enumerate(names):
        synonyms = [each for each in name.split(", ") if number_of(each) is None]
        keys = set(map(class_key, [name, *synonyms[:1]]))
        ways = [name], synonyms[:1], keys, {key.casefold() for key in keys}, set(map(class_key, synonyms))
        for table, spellings in zip(tables, ways, strict=True):
            for spelling in spellings:
                table.setdefault(spelling, []).append(index)
    return tables


def find_name(label: str, names: Sequence[str]) -> int | None:
    """Return the position of the name that is spelled most like the label; None if none is, or several are equally."""
    places = find_names(label, names)
    return places[0] if len(places) == 1 else None


def find_label(label: str, names: Sequence[str]) -> int | None:
    """Return the position of a label among names: by its name if it is there, else by the number that it spells."""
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
    """How the labels of the data relate to a classifier's outputs.

    Attributes:
        classes: the classes that are scored.
        outputs: for each class, the model's outputs that stand for it. The probabilities of several are added.
        targets: the class of each label, as the data spells it.
        shown: each label in the data, with the model's name and number for it.
    """

    classes: tuple[str, ...]
    outputs: tuple[tuple[int, ...], ...]
    targets: Mapping[str, int]
    shown: Mapping[str, str]


def match_labels(found: Mapping[str, str], model: Sequence[str], label_map: Mapping[str, str]) -> LabelMapping:
    """Match the labels in the data to the model's own classes. A number in the data is the model's id.

    Args:
        found: Each label in the data, and where it first occurs.
        model: The model's name for each output.
        label_map: Pairs that override matching by name. They go from the data to the model or, if only that fits,
            from the model to the data.
    """
    apart = set().union(*map(spelled_several_ways, (model, label_map, label_map.values())))
    key = as_typed_where(apart, class_key)
    spellings = {key(label): label for label in found}
    labels = [spellings[each] for each in sorted(spellings)]
    pairs = label_map_pairs(label_map, model, lambda label: _place_in_data(label, labels, apart))
    if found and label_map and not pairs:
        raise InputError(
            f"{option('label_map')} names none of the data's labels, which are {listed(sorted(found))}; "
            "put those first in each pair"
        )
    mapped = {key(labels[index]) for index, _ in pairs}
    for each, own in spelled_several_ways(label for label in found if key(label) not in mapped).items():
        if is_numeral(each) and may_be_distinct(each, own) and not own.issubset(model):
            raise InputError(
                f"{found[min(own)]}: the labels {listed(sorted(own))} may be one class or several; "
                f"give the model's label for each with {option('label_map')}"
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
        if not ids and output is None and len(sharing := find_names(label, model)) > 1:
            raise InputError(
                f"{place}: the label {label!r} matches none of the model's labels alone, since it may be "
                f"{describe_outputs(sharing, model).replace(' + ', ' or ')}; {_remedy([label])}"
            )
        if not ids and output is None:
            raise unmatched_label(f"{place}: the label {label!r}", sorted(found), model)
        chosen[label] = ids or (output or 0,)
    groups = {(output,) for output in set(range(len(model))).difference(*chosen.values())}
    outputs = tuple(sorted(groups | set(chosen.values())))
    if sum(map(len, outputs)) > len(model):
        raise InputError(f"{option('label_map')} gives one output to two classes; name every label of the data in it")
    if positive_place(model) == 0:  # the metrics of two classes are those of class 1
        outputs = outputs[::-1]
    classes = tuple("+".join(model[output] for output in ids) for ids in outputs)
    targets = {label: outputs.index(ids) for label, ids in chosen.items()}
    return LabelMapping(
        classes, outputs, targets, {label: describe_outputs(chosen[label], model) for label in sorted(chosen)}
    )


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
    # Names that the model lacks may be other words for its classes, but not if the file counts other classes.
    counts_others = len(names) != len(classes) and all(number_of(name) is None for name in (*names.values(), *classes))
    if all(place == int(number) or (place is None and not counts_others) for number, place in places.items()):
        return {}
    targets = {}
    for label, where in found.items():
        if (place := places.get(class_key(label))) is None:
            what = f"{where}: the label {label!r}, which the file names {names.get(class_key(label), label)!r},"
            raise unmatched_label(what, sorted(found), classes)
        targets[label] = place
    return targets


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


def _place_in_data(label: str, data: Sequence[str], apart: Collection[str]) -> int | None:
    if class_key(label) in apart:
        return data.index(label) if label in data else None
    return find_name(label, data)


def label_map_pairs(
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
        raise InputError(
            f"{option('label_map')}: the model has no label {unknown!r}; it has {listed(model)}, numbered from 0"
        )
    return max(readings, key=len)


def describe_outputs(outputs: Sequence[int], model: Sequence[str]) -> str:
    """Return the model's name and number for each of these outputs, for the report."""
    return " + ".join(f"{model[output]} ({output})" for output in outputs)


def _remedy(data: Sequence[str]) -> str:
    example = ",".join(f"{label:.40}=?" for label in data[:3])
    spelled = f"--label-map {example}" if on_command_line() else option("label_map", example)
    return f"say which is which with {spelled}, giving the model's name or number for each"


def unmatched_label(what: str, data: Sequence[str], model: Sequence[str]) -> InputError:
    """Return the error for a label that nothing ties to one of the model's."""
    return InputError(f"{what} matches none of the model's labels ({listed(model)}); {_remedy(data)}")
