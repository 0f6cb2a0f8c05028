"""One numbering for the labels of targets and predictions, which is also the order of the class scores."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.labels import Labels, is_numeral, label_key, recode
from steelyard.files.numerals import is_number

_IGNORED = "-100"
_FEW = 5
_PAIRS = [("false", "true"), ("no", "yes"), ("negative", "positive"), ("neg", "pos"), ("F", "T"), ("N", "Y")]
_PAIRS += [("falsch", "wahr"), ("faux", "vrai"), ("onwaar", "waar")]  # a spreadsheet writes these in its language
_PAIRS += [("falso", true) for true in ("verdadero", "vero", "verdadeiro")]
_TRUTH = {word: str(truth) for pair in _PAIRS for truth, word in enumerate(pair)}
_WHOLE = re.compile(r"-?\d{1,15}", re.ASCII)

Found = Mapping[str, tuple[Column, Labels]]


@dataclass(frozen=True)
class Classes:
    """`ids` has the class id of each row, by role. `names` is None where the ids are the labels themselves."""

    ids: dict[str, NDArray[Any]]
    names: list[str] | None
    count: int
    listed: str  # the first few, for messages
    positive: int | None
    warnings: list[str]

    def name(self, class_id: int) -> str:
        """A class as the user knows it."""
        return str(class_id) if self.names is None else self.names[class_id]


def _listed(names: Iterable[str]) -> str:
    shown = list(names)
    return ", ".join(repr(name[:40]) for name in shown[:8]) + ", ..." * (len(shown) > 8)


def _plain_key(name: str) -> str:
    return re.sub(r"^label_(?=\d+$)", "", label_key(name))  # what a model without names calls its classes


def _key_function(found: Found, width: int) -> Callable[[str], str]:
    """How labels are compared. If all of them mean yes or no, as 1, true and Positive do, they are those two."""
    sides = [{_plain_key(name) for name in labels.names} - {_IGNORED} for _, labels in found.values()]
    words = set().union(*sides) - {"0", "1"}
    one_pair_each = all(any(side - {"0", "1"} <= set(pair) for pair in _PAIRS) for side in sides)
    long_words = all(len(word) > 1 and word in _TRUTH for word in words)
    if width <= 2 and (one_pair_each or long_words):
        return lambda name: _TRUTH.get(_plain_key(name), _plain_key(name))
    return _plain_key


def _in_order(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=lambda key: (0, Decimal(key), "") if is_numeral(key) else (1, Decimal(0), key))


def _shared_start(names: Sequence[str]) -> str:
    return os.path.commonprefix(list(names))  # noqa: RUF071  (these are not paths)


def _order_of_columns(outputs: Sequence[str], key: Callable[[str], str], keys: set[str]) -> list[str] | None:
    """The classes that column names such as p_cat and p_dog spell, if every label is among them."""
    start, end = _shared_start(outputs), _shared_start([name[::-1] for name in outputs])[::-1]
    cuts = {0, *(at + 1 for at, mark in enumerate(start) if not mark.isalnum()), len(start)}
    for cut in sorted(cuts):
        for tail in sorted({0, *(len(end) - at for at, mark in enumerate(end) if not mark.isalnum())}):
            names = [name[cut : len(name) - tail] for name in outputs]
            if len(own := set(map(key, names))) == len(names) and keys <= own:
                return names
    return None


def number_classes(
    found: Found, outputs: Sequence[str], width: int, given: Sequence[str], positive: str | None, *, renumber: bool
) -> Classes:
    """Number the classes.

    Args:
        found: the labels of the `target`, and of the `preds` if there are any.
        outputs: the names of the columns of class scores, if there is one a class.
        width: how many class scores an example has: none, one, or one a class.
        given: the classes that the user named, in order.
        positive: the label that the user called positive.
        renumber: whether labels that are numbers may get other ids.
    """
    key = _key_function(found, width)
    if given and list(map(key, given)) != ["0", "1"]:  # the user's order outranks what the words mean
        key = _plain_key
    warnings = [] if given else _check_labels(found, key)
    names = list(given) or _order_found(found, outputs, width, key)
    keys = list(map(key, names))
    if len(set(keys)) < len(keys):
        raise InputError("--classes names a class twice; list each once")
    if width > 1 and len(names) != width:
        raise InputError(f"--classes has {len(names)} names, and there are {width} class scores; give one name each")
    places = {each: at for at, each in enumerate(keys)}
    if not any(map(is_numeral, keys)):  # among names, a number stands for the class in that place
        places |= {str(at): at for at in range(len(keys))}
    chosen = _positive(positive, key, names, places)
    if chosen == len(names):
        names.append(str(positive))
    elif chosen == 0 and len(names) == 1 and renumber:
        names.append(f"not {names[0]}")

    ids, shown = list(range(len(names))), names
    if width <= 1 and chosen is not None and renumber:  # one score an example is that of class 1
        ids, shown = (ids, names) if chosen else (ids[::-1], names[::-1])
    elif width <= 1 and all(map(_WHOLE.fullmatch, names)):
        ids, shown = list(map(int, names)), []
    lookup = {each: ids[place] for each, place in places.items()} | {_IGNORED: int(_IGNORED)}
    return Classes(
        {role: _ids(column, labels, key, lookup, names) for role, (column, labels) in found.items()},
        None if shown == list(map(str, range(len(shown)))) else shown,
        len(names),
        _listed(names),
        None if chosen is None else ids[chosen],
        warnings,
    )


def _ids(
    column: Column, labels: Labels, key: Callable[[str], str], lookup: Mapping[str, int], names: Sequence[str]
) -> NDArray[Any]:
    for code, name in enumerate(labels.names):
        if key(name) not in lookup:
            raise column.error(
                labels.first_row(code),
                f"is not one of the {len(names)} classes ({_listed(names)}); list them in order with --classes",
            )
    return recode(labels.codes, [lookup[key(name)] for name in labels.names])


def _order_found(found: Found, outputs: Sequence[str], width: int, key: Callable[[str], str]) -> list[str]:
    """The classes in the order of their scores, or without one score a class, sorted."""
    spelling = {key(name): name for _, labels in reversed(list(found.values())) for name in reversed(labels.names)}
    spelling.pop(_IGNORED, None)
    if width <= 1:
        return [spelling.get(each, each) for each in ("01" if spelling.keys() <= {"0", "1"} else _in_order(spelling))]
    if 0 < max(map(len, outputs), default=0) < 200 and (names := _order_of_columns(outputs, key, set(spelling))):
        return [spelling.get(key(name), name) for name in names]
    if not all(map(is_numeral, spelling)):
        raise InputError(
            f"{found['target'][0].table.name}: nothing says which of the {width} class scores belongs to which label "
            f"({_listed(spelling.values())}); pass --classes with the labels in the order of the scores"
        )
    keys = _in_order(spelling)
    if len(keys) != width or keys not in ([str(at + 1) for at in range(width)], ["-1", "1"]):
        keys = [str(at) for at in range(width)]
    return [spelling.get(each, each) for each in keys]


def _positive(label: str | None, key: Callable[[str], str], names: list[str], places: Mapping[str, int]) -> int | None:
    """The place of the positive class; one past the end if it does not occur."""
    if label is None:
        meanings = [_TRUTH.get(key(name), key(name)) for name in names]
        return meanings.index("1") if sorted(meanings) in (["0", "1"], ["-1", "1"]) else None
    if len(names) > 2:
        raise InputError(f"--positive is for two classes, and there are {len(names)}: {_listed(names)}; leave it out")
    if key(label) not in places and len(names) == 2:
        raise InputError(f"--positive {label!r} is not one of the labels ({_listed(names)}); give one of them")
    return places.get(key(label), len(names))


def _check_labels(found: Found, key: Callable[[str], str]) -> list[str]:
    """Refuse a word or a fraction that strayed among whole numbers, and labels that have nothing in common."""
    keys = {role: [key(name) for name in labels.names] for role, (_, labels) in found.items()}
    shared = set.intersection(*map(set, keys.values())) if len(found) > 1 else set()
    for role, (column, labels) in found.items():
        whole = [bool(_WHOLE.fullmatch(each)) for each in keys[role]]
        for code, each in enumerate(keys[role]):
            if any(whole) and not whole[code] and each not in shared and all(map(_WHOLE.fullmatch, shared)):
                problem = "is not a whole number, as the other labels are; if it is a class, list all with --classes"
                raise column.error(labels.first_row(code), f"{problem}; for values, use --scores or --metrics mse")
    if len(found) == 1:
        return []
    (column, labels), targets = found["preds"], set(keys["target"])
    if not shared and any(map(is_numeral, targets)) != any(map(is_numeral, keys["preds"])):
        advice = f"is nothing like the targets ({_listed(found['target'][1].names)}); pass --classes with the names"
        raise column.error(0, f"{advice} in the order of their numbers, or use --probs or --scores if it is no label")
    strays = [name for name, each in zip(labels.names, keys["preds"], strict=True) if each not in targets]
    if not strays:
        return []
    warning = f"{column.table.name}: no target has the predicted label {_listed(strays)}"
    if len(strays) > _FEW and all(map(is_number, strays)):
        return [f"{warning}; they were scored as classes, so if they are values, pass --metrics mse,mae,r2"]
    return [warning + "; so all count as wrong, and both columns must spell the classes alike" * (not shared)]
