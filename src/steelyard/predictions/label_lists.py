"""Cells that hold several labels: tags, sequences, sets, or one flag a label."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.spellings import as_typed_where, class_key, listed
from steelyard.metrics.spans.statistics import is_tag, is_tag_in_either_order
from steelyard.predictions.class_labels import IGNORED, keys_kept_apart, missing_keys

SEPARATOR = re.compile(r"\s*[,;|]\s*")
_WHOLE = re.compile(r"-?\d+")

Lists = Mapping[str, list[list[Any]]]
"""A list of labels for each example, by role."""


def read_lists(column: Column, *, tags: bool) -> list[list[Any]]:
    """Read a list of labels for each example."""
    rows = column.lists()
    for at, row in enumerate(rows):
        for item in row:
            if not (is_tag_in_either_order(str(item)) if tags else isinstance(item, str | int | float)):
                wanted = "tag such as O or B-PER" if tags else "label"
                raise column.error(at, f"holds {item!r:.40}, which is not a {wanted}; correct it")
    return rows


def _distinct(rows: Iterable[Sequence[Any]]) -> list[Any]:
    return list(dict.fromkeys(itertools.chain.from_iterable(rows)))


def spelled_alike(file: str, lists: Lists, given: Sequence[str] = ()) -> dict[str, list[list[Any]]]:
    """Return the lists with one spelling for each class, by the rules for single labels. Whole numbers become ints."""
    items = {role: _distinct(rows) for role, rows in lists.items()}
    everything = _distinct(items.values())
    if not any(isinstance(item, str) for item in everything):
        return dict(lists)
    apart = keys_kept_apart(file, [list(map(str, own)) for own in items.values()], given)
    key = as_typed_where(apart, class_key)
    spellings = {key(str(item)): item for item in reversed([*given, *everything])}
    numbers = all(_WHOLE.fullmatch(key(str(item))) for item in everything)
    new = {item: int(key(str(item))) if numbers else spellings[key(str(item))] for item in everything}
    if all(item == other for item, other in new.items()):
        return dict(lists)
    return {role: [[new[item] for item in row] for row in rows] for role, rows in lists.items()}


def types_spelled_alike(file: str, lists: Lists) -> dict[str, list[list[Any]]]:
    """Return the tags with the targets' spelling of each entity type. Files that share no type are refused."""
    tags = {role: _distinct(rows) for role, rows in lists.items()}
    prefixed = all(map(is_tag, _distinct(tags.values())))
    type_of = {tag: tag[2:] if prefixed else tag[:-2] for tag in _distinct(tags.values())}
    targets, preds = ({type_of[tag] for tag in tags[role]} - {""} for role in ("target", "preds"))
    spellings = {class_key(name): name for name in sorted(targets)}
    renamed = {name: spellings[class_key(name)] for name in preds - targets if class_key(name) in spellings}
    if min(len(targets), len(preds)) > 1 and not renamed and targets.isdisjoint(preds):
        raise InputError(
            f"{file}: the predicted types ({listed(sorted(preds))}) are not those of the targets "
            f"({listed(sorted(targets))}); name the types alike, or check --target and --preds"
        )
    if not renamed:
        return dict(lists)
    types = {tag: renamed.get(type_of[tag], type_of[tag]) for tag in tags["preds"]}
    new = {tag: tag[:2] + name if prefixed else name + tag[-2:] for tag, name in types.items()}
    return {**lists, "preds": [[new[tag] for tag in row] for row in lists["preds"]]}


def are_flags(lists: Lists) -> bool:
    """Return whether every list has the same length, and holds only 0, 1 and the mark of an ignored position."""
    rows = [row for own in lists.values() for row in own]
    return len(set(map(len, rows))) == 1 and set(_distinct(rows)) <= {0, 1, int(IGNORED)}


def are_sets(column: Column, lists: Lists, lengths: Sequence[int] | None) -> bool:
    """Return whether lists of targets and predictions are sets of labels or sequences, or refuse if either could be.

    `lengths` has the number of each example's tokens, if the file lists them.
    """
    targets, preds = lists["target"], lists["preds"]
    if any(len(set(row)) < len(row) or int(IGNORED) in row for row in [*targets, *preds]):
        return False
    if list(map(len, targets)) == lengths:
        return False
    if list(map(len, targets)) != list(map(len, preds)):
        return True
    if max(map(len, targets)) <= 1:
        return False
    raise InputError(
        f"{column.table.name}: the lists in {column} may be sets of labels or sequences; pass --multilabel if they are "
        "sets, or --no-multilabel if each position has its own label"
    )


def check_lengths(preds: Column, lists: Lists) -> None:
    """Refuse a sequence of predictions that is not as long as its target."""
    for row, (target, predicted) in enumerate(zip(lists["target"], lists["preds"], strict=True)):
        if len(target) != len(predicted):
            raise preds.error(
                row, f"has {len(predicted)} labels, and its target {len(target)}; both need one a position"
            )


def check_sequences(columns: Mapping[str, Column], lists: Lists, given: Sequence[str]) -> None:
    """Refuse sequences of unequal lengths, and padding in the targets that would count as a class."""
    check_lengths(columns["preds"], lists)
    targets, predicted = ({class_key(str(item)) for item in _distinct(lists[role])} for role in ("target", "preds"))
    if not given and (missing := missing_keys(targets, predicted, 0) & targets):
        raise InputError(
            f"{columns['target'].table.name}: {listed(sorted(missing))} in {columns['target']} looks like a missing "
            f"label; write {IGNORED} for a position that does not count, or list all the classes with --classes"
        )


def to_flags(file: str, lists: Lists, given: Sequence[str], width: int) -> tuple[dict[str, NDArray[Any]], list[str]]:
    """Return sets of labels as one flag a class, and the classes. `width` is the number of class scores, or 0."""
    items = _distinct(row for rows in lists.values() for row in rows)
    numbered = all(isinstance(item, int) for item in items)
    if width and not given and not (numbered and 0 in items):
        raise InputError(
            f"{file}: nothing says which of the {width} class scores belongs to which label; "
            "pass --classes with the labels in the order of the scores"
        )
    classes = list(given) or [
        str(each) for each in (range(width) if width else sorted(items, key=None if numbered else str))
    ]
    places = {name: at for at, name in enumerate(classes)}
    if numbered and not any(map(_WHOLE.fullmatch, classes)):  # among names, a number stands for the class in that place
        places = {str(at): at for at in range(len(classes))}
    if unknown := [str(item) for item in items if str(item) not in places]:
        raise InputError(f"{file}: {unknown[0]!r:.40} is not one of the classes ({listed(classes)}); check --classes")
    flags = {role: np.zeros((len(rows), len(classes)), np.int8) for role, rows in lists.items()}
    for role, rows in lists.items():
        owners = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        flags[role][owners, [places[str(item)] for row in rows for item in row]] = 1
    return flags, classes


def check_not_reordered(column: Column, names: Iterable[str]) -> None:
    """Refuse single labels such as `cat;dog` and `dog;cat`, which are the same set of labels in another order."""
    seen: dict[frozenset[str], tuple[list[str], str]] = {}
    for name in filter(SEPARATOR.search, names):
        parts = SEPARATOR.split(name)
        first_parts, first = seen.setdefault(frozenset(parts), (parts, name))
        if first_parts != parts:
            raise InputError(
                f"{column.table.name}: {listed([first, name])} may be one set of labels or two classes; pass "
                "--multilabel if a cell holds a set, or --no-multilabel if it is one class"
            )
