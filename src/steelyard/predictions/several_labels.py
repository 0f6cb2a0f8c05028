"""Read several labels an example: one flag a label, a set of labels, or a sequence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.spellings import class_key
from steelyard.predictions import label_lists
from steelyard.predictions.class_metrics import usual_class_metrics
from steelyard.predictions.kinds import holds_lists, read_numbers
from steelyard.predictions.options import ScoreOptions
from steelyard.predictions.roles import Roles, find_text, label_columns, score_headers
from steelyard.predictions.saved_set import SavedSet
from steelyard.predictions.score_columns import classes_in_headers, places_in_headers
from steelyard.predictions.single_labels import read_single_labels


def read_several_labels(saved: SavedSet, roles: Roles, options: ScoreOptions) -> None:
    """Add labels and metrics to a set whose scores, if it has any, have been read."""
    sides, target = label_columns(roles), roles["target"][0]
    if len(roles["target"]) > 1:
        _add_flags(saved, roles, options, {role: read_numbers(roles[role]) for role in sides})
        return
    if len(roles.get("preds", ())) > 1:  # The flags are a list for the targets, and columns for the predictions.
        _add_flags(saved, roles, options, {"target": target.vectors(), "preds": read_numbers(roles["preds"])})
        return
    lists = {role: _read_lists(column, bracketed=holds_lists(target)) for role, column in sides.items()}
    if not holds_lists(target) and all(len(row) == 1 for rows in lists.values() for row in rows):
        read_single_labels(saved, roles, options)
        return
    lists = label_lists.spelled_alike(target.table.name, lists, options.classes)
    if label_lists.are_flags(lists) and (len(lists["target"][0]) > 1 or options.multilabel):
        _add_flags(saved, roles, options, {role: np.array(rows) for role, rows in lists.items()})
        return
    are_sets = options.multilabel
    if are_sets is None and "preds" in lists:
        are_sets = label_lists.are_sets(target, lists, _count_tokens(roles))
    if are_sets:
        _add_sets(saved, roles, options, lists)
        return
    if "preds" in lists:
        label_lists.check_sequences(sides, lists, options.classes)
    _add(saved, options, lists, options.classes, multilabel=are_sets)


def _read_lists(column: Column, *, bracketed: bool) -> list[list[Any]]:
    if bracketed or holds_lists(column):
        return label_lists.read_lists(column, tags=False)
    return [list(filter(None, label_lists.SEPARATOR.split(cell.strip()))) for cell in column.texts()]


def _count_tokens(roles: Roles) -> list[int] | None:
    """Return the number of each example's tokens, if a column lists them."""
    for column in find_text(roles["preds"][0].table, roles["target"][0].table, roles):
        if holds_lists(column):
            return list(map(len, column.lists()))
    return None


def _add_sets(saved: SavedSet, roles: Roles, options: ScoreOptions, lists: label_lists.Lists) -> None:
    """Add sets of labels as flags. Columns of scores that are named after the labels give the classes their order."""
    output, headers, classes = saved.output, score_headers(roles), options.classes
    if not classes:
        labels = {class_key(str(item)): str(item) for rows in lists.values() for row in rows for item in row}
        classes = [labels.get(class_key(name), name) for name in classes_in_headers(headers, class_key, labels) or ()]
    width = saved.fields[output].shape[-1] if output else 0
    flags, classes = label_lists.to_flags(roles["target"][0].table.name, lists, classes, width)
    if output and (places := places_in_headers(headers, class_key, classes)):
        saved.fields[output] = saved.fields[output][:, places]
    _add(saved, options, flags, classes, multilabel=True)


def _add_flags(saved: SavedSet, roles: Roles, options: ScoreOptions, flags: Mapping[str, NDArray[Any]]) -> None:
    """Add rows of 0 and 1. Beside class scores, a single 1 in every row may mark the example's one class."""
    multilabel, classes, output, target = options.multilabel, options.classes, saved.output, flags["target"]
    if 1 < len(roles["target"]) == len(classes):
        places = places_in_headers([column.name for column in roles["target"]], class_key, classes)
        classes = [classes[at] for at in np.argsort(places)] if places else classes
    scores = saved.fields[output] if output and saved.fields[output].shape == target.shape else None
    is_one_hot = ((target == 0) | (target == 1)).all() and (target.sum(axis=1) == 1).all()
    if scores is not None and is_one_hot and not multilabel:
        if multilabel is None and not (output == "probs" and np.allclose(scores.sum(axis=1), 1, atol=0.02)):
            raise InputError(
                f"{roles['target'][0].table.name}: every row of the targets has a single 1; pass "
                "--no-multilabel if each example has one class, or --multilabel if labels may apply together"
            )
        if "preds" not in flags or (flags["preds"].sum(axis=1) == 1).all():
            _add(saved, options, {role: own.argmax(axis=1) for role, own in flags.items()}, classes, multilabel=None)
            return
    in_columns = any(len(roles[role]) > 1 for role in flags)
    if multilabel is None and (in_columns or scores is not None):
        multilabel = True
    _add(saved, options, flags, classes, multilabel=multilabel)


def _add(
    saved: SavedSet,
    options: ScoreOptions,
    labels: Mapping[str, Any],
    classes: Sequence[str],
    *,
    multilabel: bool | None,
) -> None:
    saved.fields.update(sorted(labels.items()))
    saved.options |= {"multilabel": multilabel, "classes": list(classes) or None}
    saved.metrics = saved.metrics or usual_class_metrics(saved, options, binary=False)
