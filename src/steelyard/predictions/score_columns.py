"""Tie columns of scores to classes, by their names or by the predictions that were made from them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.labels import Labels
from steelyard.files.names import name_key
from steelyard.files.spellings import Key, listed
from steelyard.predictions.class_labels import is_numbered

_SAMPLE = 10_000
_NEARLY_ALL = 0.9
_LONGEST_NAME = 200


@dataclass(frozen=True)
class ScoreColumns:
    """A file's scores, with one value an example or one a class.

    Attributes:
        predictions: reads the predicted labels, even if they are not scored, since they show which score is which.
        headers: the names of the columns, if each class has a column with a name.
        stated: whether the user named the columns.
        in_given_order: whether the user listed them one by one.
    """

    values: NDArray[np.float64]
    predictions: Callable[[], Labels | None]
    headers: Sequence[str]
    stated: bool
    in_given_order: bool

    @property
    def width(self) -> int:
        """The number of scores that an example has."""
        return math.prod(self.values.shape[1:])


def _shared_start(names: Sequence[str]) -> str:
    return os.path.commonprefix(list(names))  # noqa: RUF071  (these are not paths)


def _word_boundaries(shared: str) -> list[int]:
    return sorted({0, *(at + 1 for at, mark in enumerate(shared) if not mark.isalnum()), len(shared)})


def _stems(headers: Sequence[str]) -> Iterator[list[str]]:
    """Yield the headers less each start and end that they share: `p_cat` and `p_dog`, and then `cat` and `dog`."""
    if 0 < max(map(len, headers), default=0) < _LONGEST_NAME:
        for start in _word_boundaries(_shared_start(headers)):
            for end in _word_boundaries(_shared_start([name[::-1] for name in headers])):
                yield [name[start : len(name) - end] for name in headers]


def classes_in_headers(headers: Sequence[str], key: Key, labels: Collection[str]) -> list[str] | None:
    """Return the classes that the headers spell, if the keys in `labels` are all among them."""
    for names in _stems(headers):
        if len(own := set(map(key, names))) == len(names) and own.issuperset(labels):
            return names
    return None


def places_in_headers(headers: Sequence[str], key: Key, classes: Sequence[str]) -> list[int] | None:
    """Return the place of each class's column, if the headers spell all the classes."""
    keys = list(map(key, classes))
    names = classes_in_headers(headers, key, keys) if len(set(keys)) == len(keys) else None
    places = {key(name): at for at, name in enumerate(names or ())}
    return [places[each] for each in keys] if names else None


def order_by_number(headers: Sequence[str]) -> list[int] | None:
    """Return the places of headers such as `p2`, `p1` and `p3` from the lowest number up, if they are numbered."""
    for names in _stems(headers):
        if all(re.fullmatch(r"\d+", name) for name in names):
            return sorted(range(len(names)), key=lambda at: int(names[at]))
    return None


def in_order_of(targets: Sequence[Column], outputs: Sequence[Column], role: str, *, given: bool) -> list[Column]:
    """Return the output columns in the order of the target columns that they are named after.

    Outputs whose names have nothing of the targets' stay in their order if that was `given`, or if they are numbered.
    """
    if len(targets) != len(outputs) or not (targets[0].table.has_header and outputs[0].table.has_header):
        return list(outputs)
    headers = [[column.name for column in side] for side in (targets, outputs)]
    target_stems, output_stems = ([list(map(name_key, names)) for names in _stems(side)] for side in headers)
    places: dict[int, int] = {}
    for wanted in target_stems:
        for names in output_stems:
            at = {name: place for place, name in enumerate(names)}
            found = {place: at[name] for place, name in enumerate(wanted) if name in at}
            if len(places) < len(found) == len(set(found.values())):
                places = found
    if len(places) == len(targets):
        return [outputs[places[place]] for place in range(len(targets))]
    numbered = [order_by_number(side) for side in headers]
    by_position = given or (any(numbered) and all(order is None or order == sorted(order) for order in numbered))
    agrees = all(place == other for place, other in places.items())
    if (agrees and (by_position or len(places) == len(targets) - 1)) or (given and all(numbered)):
        return list(outputs)
    raise InputError(
        f"{outputs[0].table.name}: the columns {listed(headers[1])} are not named after the targets "
        f"({listed(headers[0])}); list them in the targets' order with --{role}, or name them alike"
    )


def _sample(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: max(len(values) // _SAMPLE, 1)]


def _sample_of_class(values: NDArray[Any], ids: NDArray[Any], class_id: int) -> NDArray[Any]:
    """Return some of the values of one class. Only a rare class costs a pass over all the rows."""
    found: NDArray[Any] = _sample(values)[_sample(ids) == class_id]
    return found if len(found) >= _SAMPLE // 100 else _sample(values[ids == class_id])


def _concordance(high: NDArray[Any], low: NDArray[Any]) -> float:
    """Return the chance that one of `high` is above one of `low`, with ties counting half."""
    low = np.sort(low)
    return float((np.searchsorted(low, high, "left") + np.searchsorted(low, high, "right")).mean() / (2 * len(low)))


def _proven_by_predictions(values: NDArray[Any], codes: NDArray[Any], keys: Sequence[str]) -> dict[int, str]:
    """Return, for each column that is the highest whenever some class is predicted, that class's key."""
    values, codes = values[codes >= 0], codes[codes >= 0]
    occurring = np.unique(codes).tolist()
    if values.shape[1] == 2 == len(occurring):  # the threshold need not be one half
        gap = np.nan_to_num(values[:, 1]) - np.nan_to_num(values[:, 0])
        for low, high in (occurring, occurring[::-1]):
            if _concordance(gap[codes == high], gap[codes == low]) >= _NEARLY_ALL:
                return {0: keys[low], 1: keys[high]}
        return {}
    is_highest = values == values.max(axis=1, keepdims=True)
    proven: dict[int, str] = {}
    agreeing = 0
    for code in occurring:
        own = is_highest[codes == code]
        wins = own.sum(axis=0)
        column = int(wins.argmax())
        if wins[column] >= _NEARLY_ALL * len(own) and np.count_nonzero(wins == wins[column]) == 1:
            if proven.setdefault(column, keys[code]) != keys[code]:
                return {}
            agreeing += int(wins[column])
    return proven if agreeing >= _NEARLY_ALL * len(codes) else {}


def _numberings(labels: Collection[str], width: int) -> list[list[str]]:
    """Return the ways to number the columns that give each label one. The usual way comes first."""
    from_zero, from_one = ([str(first + at) for at in range(width)] for first in (0, 1))
    ways = [from_zero, ["-1", "1"], from_one] if width == 2 else [from_zero, from_one]
    ways = [way for way in ways if set(way).issuperset(labels)]
    return ways[:1] if width == 2 or not labels else ways


def _confusion(top: NDArray[Any], targets: Labels, key: Key, classes: Sequence[str]) -> NDArray[np.intp]:
    """Return how often each column is the highest for each class: a matrix with a row for each column."""
    places = {name: at for at, name in enumerate(classes)}
    wanted = np.array([places.get(key(name), -1) for name in targets.names])[_sample(targets.codes)]
    size = len(classes)
    return np.bincount((top * size + wanted)[wanted >= 0], minlength=size**2).reshape(size, size)


def _by_position(scores: ScoreColumns, ways: list[list[str]], targets: Labels, key: Key) -> list[str] | None:
    """Return the one numbering of the columns that is left, unless the targets speak against it."""
    top = _sample(scores.values).argmax(axis=1)
    if len(ways) > 1:  # neither the first class nor the last occurs; the usual numbering must fit beyond chance
        usual, other = (int(_confusion(top, targets, key, way).trace()) for way in ways)
        ways = ways[:1] if usual - other > 2 * math.sqrt(usual + other) else []
    if ways and scores.headers and order_by_number(scores.headers) is None:
        counts = _confusion(top, targets, key, ways[0])
        two_are_swapped = (counts + counts.T > counts.diagonal() + counts.diagonal()[:, None]).any()
        ways = ways if scores.in_given_order and not two_are_swapped else []
    return ways[0] if ways else None


def classes_of_columns(
    file: str, scores: ScoreColumns, labels: Mapping[str, str], targets: Labels, key: Key
) -> list[str]:
    """Return the class that each column of scores belongs to, or refuse if nothing shows it.

    Args:
        file: for messages.
        scores: one column a class.
        labels: the spelling of each class key that occurs.
        targets: in the order of the scores' rows.
        key: how labels are compared.
    """
    numbered = is_numbered(labels) or not labels
    rank = np.argsort(order_by_number(scores.headers) or range(scores.width))
    ways = [[way[at] for at in rank] for way in _numberings(labels, scores.width)] if numbered else []
    if names := classes_in_headers(scores.headers, key, labels):
        named = list(map(key, names))
        if len(ways) < 2 or named not in ways:
            return [labels.get(key(name), name) for name in names]
        # Names such as p0, p1 and p2 may merely count the columns, while the labels count from the other number.
        top = _sample(scores.values).argmax(axis=1)
        right = [int(_confusion(top, targets, key, way).trace()) for way in ways]
        if right[ways.index(named)] == max(right):
            return [labels.get(key(name), name) for name in names]
    found = None
    if scores.values.ndim == 2 and (predicted := scores.predictions()):
        keys = list(map(key, predicted.names))
        if labels.keys() & set(keys):
            proven = _proven_by_predictions(_sample(scores.values), _sample(predicted.codes), keys)
            ways = [way for way in ways if all(way[column] == own for column, own in proven.items())]
            if len(proven) < scores.width - 1 and not ways:
                proven = _proven_by_predictions(scores.values, predicted.codes, keys)
            found = _completed(proven, scores.width, [{*labels, *keys}, *_numberings(labels, scores.width)])
            if found is None and len(ways) == 1 and proven and not scores.headers:
                found = ways[0]
    if found is None and ways:
        found = _by_position(scores, ways, targets, key) if scores.values.ndim == 2 else ways[0]
    if found is None and numbered and not _numberings(labels, scores.width):
        found = [str(at) for at in rank]  # the label that is not among these is then reported with its place
    if found is None:
        which = f"the columns {listed(scores.headers)}" if scores.headers else f"the {scores.width} class scores"
        remedy = "the labels in the order of the scores"
        if numbered and scores.headers and order_by_number(scores.headers) is None:
            remedy += ", or with the columns' classes in the order of the labels' numbers"
        raise InputError(
            f"{file}: nothing says which of {which} belongs to which label ({listed(labels.values())}); "
            f"pass --classes with {remedy}"
        )
    return [labels.get(each, each) for each in found]


def _completed(proven: Mapping[int, str], width: int, class_sets: Sequence[Collection[str]]) -> list[str] | None:
    """Return the class of every column, if at most one is open and just one class is left for it."""
    if not proven or len(proven) < width - 1:
        return None
    if len(proven) == width:
        return [proven[column] for column in range(width)]
    for classes in class_sets:
        if len(left := set(classes) - set(proven.values())) == 1:
            return [proven.get(column, min(left)) for column in range(width)]
    return None


def looks_like_confidence(values: NDArray[Any], positive: NDArray[np.bool_]) -> bool:
    """Return whether one score an example is at least a half, or 50%, whatever was predicted.

    Text pipelines write the predicted label's own probability under the name `score`.
    """
    values, positive = _sample(values), _sample(positive)
    scale = 1 if values.max() <= 1 else 100
    if values.min() < scale / 2 or values.max() > scale or positive.all():
        return False
    return not positive.any() or bool(values[~positive].max() > values[positive].min())


def agreement(values: NDArray[Any], predicted: NDArray[Any], positive: int) -> float:
    """Return how well the scores follow the predicted class ids, from 0 to 1. It errs high on few rows.

    With two classes this is the chance that a predicted positive scores above a predicted negative. With more, it is
    the share of predictions that have the highest score.
    """
    if values.ndim == 2 and values.shape[1] > 2:
        values, predicted = _sample(values), _sample(predicted)
        share = float((values.argmax(axis=1) == predicted).mean())
        return min(share + 2 * math.sqrt(share * (1 - share) / len(values)), 1)
    sides = [_sample_of_class(values, predicted, class_id) for class_id in (positive, 1 - positive)]
    if not all(map(len, sides)):
        return 1
    if values.ndim == 2:
        sides = [np.nan_to_num(side[:, positive]) - np.nan_to_num(side[:, 1 - positive]) for side in sides]
    chance = _concordance(*sides)
    if chance < 0.5:
        return chance
    high, low = map(len, sides)
    return min(chance + 2 * math.sqrt((high + low + 1) / (12 * high * low)), 1)
