"""One numbering for the labels of targets and predictions, which is also the order of the class scores."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.column import Column, EmptyCellError
from steelyard.files.labels import Labels, is_numeral, label_key, merge_spellings, recode
from steelyard.files.sniffing.numerals import is_number
from steelyard.files.spellings import NO_AND_YES, TRUTH, Key, as_typed_where, class_key, listed, positive_place
from steelyard.predictions.class_labels import (
    IGNORED,
    LabelColumns,
    is_numbered,
    keys_kept_apart,
    missing_codes,
)
from steelyard.predictions.options import ScoreOptions
from steelyard.predictions.score_columns import (
    ScoreColumns,
    classes_of_columns,
    order_by_number,
    places_in_headers,
)

_FEW = 5
_WHOLE = re.compile(r"-?\d{1,15}", re.ASCII)


@dataclass(frozen=True)
class ClassNumbering:
    """The classes of a set.

    Attributes:
        ids: the class id of each row, by role.
        names: None where the ids are the labels themselves.
        listed: the first few, for messages.
        columns: for each class id, the place of its scores.
        predicted: the class id of each of `ScoreColumns.predictions`, or -1.
    """

    ids: dict[str, NDArray[Any]]
    names: list[str] | None
    count: int
    listed: str
    positive: int | None
    columns: list[int]
    predicted: NDArray[Any] | None
    warnings: list[str]

    def name(self, class_id: int) -> str:
        """Return a class as the user knows it."""
        return str(class_id) if self.names is None else self.names[class_id]


def _key_function(found: LabelColumns, width: int, base: Key) -> Key:
    """Return how labels are compared. If all of them mean yes or no, as 1, true and Positive do, they are those two."""
    sides = [set(map(base, labels.names)) - {IGNORED} for _, labels in found.values()]
    words = set().union(*sides) - {"0", "1"}
    one_pair_each = all(any(side - {"0", "1"} <= set(pair) for pair in NO_AND_YES) for side in sides)
    long_words = all(len(word) > 1 and word in TRUTH for word in words)
    if width <= 2 and (one_pair_each or long_words):
        return lambda name: TRUTH.get(base(name), base(name))
    return base


def _in_order(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=lambda key: (0, Decimal(key), "") if is_numeral(key) else (1, Decimal(0), key))


def _refuse_missing(found: LabelColumns, width: int, options: ScoreOptions) -> None:
    for role, codes in missing_codes(found, width, options.classes, options.positive).items():
        column, labels = found[role]
        for code in codes:
            problem = "looks like a missing label; if it is a class, list all the classes with --classes"
            raise EmptyCellError(str(column.error(labels.first_row(code), problem)))


def number_classes(
    typed: LabelColumns, scores: ScoreColumns | None, options: ScoreOptions, *, renumber: bool, thresholds: bool
) -> ClassNumbering:
    """Number the classes.

    Args:
        typed: the labels as they are spelled.
        scores: the class scores, if there are any.
        options: for the classes that the user listed, and the positive one.
        renumber: whether labels that are numbers may get other ids.
        thresholds: whether a threshold is applied to the scores, which must then be those of the positive class.
    """
    given, width, warnings = options.classes, 0 if scores is None else scores.width, list[str]()
    file = typed["target"][0].table.name
    _refuse_missing(typed, width, options)
    apart = keys_kept_apart(file, [labels.names for _, labels in typed.values()], given)
    within, base = as_typed_where(apart, label_key), as_typed_where(apart, class_key)
    found = {
        role: (column, merge_spellings(labels, f"{column.table.name}, {column}", warnings, within))
        for role, (column, labels) in typed.items()
    }
    key = _key_function(found, width, base)
    if given and list(map(key, given)) != ["0", "1"]:  # the user's order outranks what the words mean
        key = base
    if given:
        names, columns = list(given), _columns_of_given(given, scores, key)
    else:
        _check_odd_labels(found, key)
        names, columns = _order_found(found, scores, key)
    if len(set(map(key, names))) < len(names):
        raise InputError("--classes names a class twice; list each once")
    if width > 1 and len(names) != width:
        raise InputError(f"--classes has {len(names)} names, and there are {width} class scores; give one name each")
    places = {key(name): at for at, name in enumerate(names)}
    if not any(map(is_numeral, places)):  # among names, a number stands for the class in that place
        places |= {str(at): at for at in range(len(names))}
    chosen = _positive(options.positive, key, names, places)
    if chosen == len(names):
        names.append(str(options.positive))
    elif chosen == 0 and len(names) == 1 and renumber:
        names.append(f"not {names[0]}")
    if thresholds and width == 2 and chosen is None and not given:
        raise InputError(
            f"a threshold needs to know which label is the positive one ({listed(names)}); pass --positive"
        )

    ids, shown = list(range(len(names))), names
    if chosen is not None and renumber and (width <= 1 or thresholds):  # one score, or a threshold, is for class 1
        if chosen == 0:
            ids, shown, columns = ids[::-1], names[::-1], columns[::-1]
    elif width <= 1 and not apart and all(map(_WHOLE.fullmatch, names)):
        ids, shown = list(map(int, names)), []
    lookup = {each: ids[place] for each, place in places.items()} | {IGNORED: int(IGNORED)}
    by_role = {role: _ids(column, labels, key, lookup, names) for role, (column, labels) in found.items()}
    if "preds" in found and not given:
        warnings += _check_predictions(found, by_role, key, lookup)
    predicted = by_role.get("preds")
    if predicted is None and scores is not None and not scores.stated and (spare := scores.predictions()):
        predicted = recode(spare.codes, [lookup.get(key(name), -1) for name in spare.names])
    return ClassNumbering(
        by_role,
        None if shown == list(map(str, range(len(shown)))) else shown,
        len(names),
        listed(names),
        None if chosen is None else ids[chosen],
        columns,
        predicted,
        warnings,
    )


def _ids(column: Column, labels: Labels, key: Key, lookup: Mapping[str, int], names: Sequence[str]) -> NDArray[Any]:
    for code, name in enumerate(labels.names):
        if key(name) not in lookup:
            raise column.error(
                labels.first_row(code),
                f"is not one of the {len(names)} classes ({listed(names)}); list them in order with --classes",
            )
    return recode(labels.codes, [lookup[key(name)] for name in labels.names])


def _columns_of_given(given: Sequence[str], scores: ScoreColumns | None, key: Key) -> list[int]:
    """Return the place of each listed class's scores. Columns that are named or numbered for a class go by that."""
    in_order = list(range(len(given)))
    if scores is None or scores.width != len(given) or is_numbered(list(map(class_key, given))):
        return in_order
    return places_in_headers(scores.headers, key, given) or order_by_number(scores.headers) or in_order


def _order_found(found: LabelColumns, scores: ScoreColumns | None, key: Key) -> tuple[list[str], list[int]]:
    """Return the classes, and the place of each one's scores. Words with a column each keep the columns' order."""
    spelling = {key(name): name for _, labels in reversed(list(found.values())) for name in reversed(labels.names)}
    spelling.pop(IGNORED, None)
    if scores is None or scores.width <= 1:
        keys = ["0", "1"] if spelling.keys() <= {"0", "1"} else _in_order(spelling)
        return [spelling.get(each, each) for each in keys], []
    column, targets = found["target"]
    names = classes_of_columns(column.table.name, scores, {k: spelling[k] for k in _in_order(spelling)}, targets, key)
    columns = list(range(len(names)))
    if is_numbered(list(map(class_key, names))):
        columns.sort(key=lambda at: Decimal(class_key(names[at])))
    return [names[at] for at in columns], columns


def _positive(label: str | None, key: Key, names: list[str], places: Mapping[str, int]) -> int | None:
    """Return the place of the positive class, which is one past the end if it does not occur."""
    if label is None:
        return positive_place(list(map(key, names)))
    if len(names) > 2:
        raise InputError(f"--positive is for two classes, and there are {len(names)}: {listed(names)}; leave it out")
    if key(label) not in places and len(names) == 2:
        raise InputError(f"--positive {label!r} is not one of the labels ({listed(names)}); give one of them")
    return places.get(key(label), len(names))


def _check_odd_labels(found: LabelColumns, key: Key) -> None:
    """Refuse a word or a fraction among whole numbers, and predicted numbers against names."""
    keys = {role: [key(name) for name in labels.names] for role, (_, labels) in found.items()}
    shared = set.intersection(*map(set, keys.values())) if len(found) > 1 else set()
    for role, (column, labels) in found.items():
        whole = [bool(_WHOLE.fullmatch(each)) for each in keys[role]]
        if not any(whole) or not all(map(_WHOLE.fullmatch, shared)):
            continue
        for code in (code for code, is_whole in enumerate(whole) if not is_whole):
            problem = "is not a whole number, as the other labels are; if it is a class, list all with --classes"
            raise column.error(labels.first_row(code), f"{problem}; for values, use --scores or --metrics mse")
    if len(found) > 1 and not shared and any(map(is_numeral, keys["target"])) != any(map(is_numeral, keys["preds"])):
        advice = f"is nothing like the targets ({listed(found['target'][1].names)}); pass --classes with the names"
        raise found["preds"][0].error(
            0, f"{advice} in the order of their numbers, or use --probs or --scores if it is no label"
        )


def _check_predictions(
    found: LabelColumns, ids: Mapping[str, NDArray[Any]], key: Key, lookup: Mapping[str, int]
) -> list[str]:
    """Refuse predictions that spell or number the classes differently. Warn of other labels that no target has."""
    names = {role: {key(name): name for name in labels.names} for role, (_, labels) in found.items()}
    targets, preds = (
        {key: name for key, name in names[role].items() if key != IGNORED} for role in ("target", "preds")
    )
    unknown = [name for each, name in preds.items() if each not in targets]
    if not unknown:
        return []
    file = found["preds"][0].table.name
    warning = f"{file}: no target has the predicted label {listed(unknown)}"
    if len(unknown) > _FEW and all(map(is_number, unknown)):
        return [f"{warning}; they were scored as classes, so if they are values, pass --metrics mse,mae,r2"]
    nothing_shared = len(unknown) == len(preds)
    labels_recur = min(len(targets), len(preds)) > 1 and len(ids["preds"]) >= 2 * max(len(targets), len(preds))
    two_ways_to_say_no = sorted([sorted(targets), sorted(preds)]) == [["-1", "1"], ["0", "1"]]
    if two_ways_to_say_no or (
        labels_recur
        and (nothing_shared or _is_shifted(targets, preds, ids, lookup) or _is_renamed(targets, preds, ids, lookup))
    ):
        raise InputError(
            f"{file}: the targets ({listed(targets.values())}) and the predictions ({listed(preds.values())}) seem to "
            "spell or number the classes differently; write them alike, or if all are classes, list them with --classes"
        )
    if nothing_shared:
        warning += "; so all count as wrong, and both columns must spell the classes alike"
    return [warning]


def _is_shifted(
    targets: Iterable[str], preds: Iterable[str], ids: Mapping[str, NDArray[Any]], lookup: Mapping[str, int]
) -> bool:
    """Return whether one column counts from 0 and the other from 1, so that more rows agree once that is undone."""
    targets, preds = list(targets), list(preds)
    if not all(map(_WHOLE.fullmatch, [*targets, *preds])):
        return False
    (low, high), (other_low, other_high) = ((min(map(int, side)), max(map(int, side))) for side in (targets, preds))
    if {low, other_low} != {0, 1} or high - low != other_high - other_low:
        return False
    offsets = ids["target"].astype(np.int64) - ids["preds"]
    step = lookup[str(high)] - lookup[str(other_high)]
    return bool(np.count_nonzero(offsets == step) > np.count_nonzero(offsets == 0))


def _is_renamed(
    targets: Mapping[str, str], preds: Mapping[str, str], ids: Mapping[str, NDArray[Any]], lookup: Mapping[str, int]
) -> bool:
    """Return whether a label that only predictions have mostly falls on the rows of one that only targets have."""
    only_targets, only_preds = targets.keys() - preds.keys(), preds.keys() - targets.keys()
    if not only_targets or max(len(only_targets), len(only_preds)) > _FEW:
        return False
    for predicted in only_preds:
        is_predicted = ids["preds"] == lookup[predicted]
        for target in only_targets:
            is_target = ids["target"] == lookup[target]
            both = np.count_nonzero(is_predicted & is_target)
            if both >= _FEW and 2 * both > max(np.count_nonzero(is_predicted), np.count_nonzero(is_target)):
                return True
    return False
