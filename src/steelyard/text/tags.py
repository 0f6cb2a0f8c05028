"""Bringing the data's entity tags and the model's to one set of names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from steelyard.errors import InputError, option
from steelyard.files.spellings import class_key, listed
from steelyard.runner.labels import find_label, number_of

OUTSIDE = "O"
_TAG = re.compile(r"([BIESLUM])[-_](.+)", re.IGNORECASE)


@dataclass(frozen=True)
class TagMapping:
    """The tags that are scored."""

    outputs: tuple[str, ...]
    """The tag for each of the model's outputs."""
    targets: Mapping[str, str]
    """The tag for each tag as the data spells it."""
    shown: Mapping[str, str]
    """Each type in the data, and the type that it is scored as."""
    unmatched: tuple[str, ...]
    """Types in the data that the model cannot predict."""


def _split(tag: str) -> tuple[str, str]:
    match = _TAG.fullmatch(tag)
    return (f"{match[1].upper()}-", match[2]) if match else ("", OUTSIDE if tag == "o" else tag)


def _types(tags: Iterable[str]) -> dict[str, str]:
    return {class_key(kind): kind for _, kind in map(_split, tags) if kind != OUTSIDE}


def _rename(tag: str, renames: Mapping[str, str]) -> str:
    prefix, kind = _split(renames.get(class_key(tag), tag))
    kind = kind if class_key(tag) in renames else renames.get(class_key(kind), kind)
    return OUTSIDE if kind.upper() == OUTSIDE else prefix + kind


def match_tags(found: Mapping[str, str], model: Sequence[str], label_map: Mapping[str, str]) -> TagMapping:
    """Match entity types by name, ignoring case. A number in the data is the model's id.

    Each pair of `label_map` renames a type or a whole tag, in the data or in the model, wherever it is found.
    Renaming a type to `O` leaves it out of the score.
    """
    renames = {class_key(key): value for key, value in label_map.items()}
    outputs = [_rename(name, renames) for name in model]
    if all(number_of(name) is not None for name in outputs):
        names = {find_label(value, model): key for key, value in label_map.items()}
        outputs = [names.get(index) or renames.get(str(index), name) for index, name in enumerate(outputs)]
        renames = {key: value for key, value in renames.items() if number_of(value) is None}
    if unnamed := [name for name in outputs if number_of(name) is not None]:
        raise InputError(
            f"the model's labels {listed(unnamed)} are not tags; "
            f"name them with {option('label_map', 'LABEL_0=O,LABEL_1=B-PER,...')}"
        )
    model_types, own_types = _types(outputs), {_split(tag)[1] for tag in outputs}
    targets, shown = {}, {}
    for spelled, place in found.items():
        number = None if class_key(spelled) in renames else number_of(spelled)
        if number is not None and number >= len(outputs):
            raise InputError(
                f"{place}: tag {spelled} is not one of the model's {len(outputs)} ids; use {option('label_map')}"
            )
        prefix, kind = _split(_rename(spelled, renames) if number is None else outputs[number])
        kind = kind if kind in own_types else model_types.get(class_key(kind), kind)
        targets[spelled] = prefix + kind
        if _split(spelled)[1] != OUTSIDE:
            shown[_split(spelled)[1]] = kind if _split(spelled)[0] else prefix + kind
    unmatched = sorted(kind for key, kind in _types(targets.values()).items() if key not in model_types)
    if unmatched and not label_map:
        raise InputError(
            f"the data's entity types {listed(unmatched)} are not among the model's ({listed(model_types.values())}); "
            f"say which is which with {option('label_map', unmatched[0] + '=TYPE')}, "
            f"or leave one out with {unmatched[0]}=O"
        )
    return TagMapping(tuple(outputs), targets, dict(sorted(shown.items())), tuple(unmatched))
