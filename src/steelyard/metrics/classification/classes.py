"""Class labels as callers give them and as rows hold them, and the facts that a record notes about them."""

from __future__ import annotations

from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.inputs.batch import MEND, Positions, class_ids, spell
from steelyard.metrics.evidence import CLASS_NAMES
from steelyard.record.rows import Rows

CLASS_COUNT = "the number of classes"
MISSING = -1  # a multilabel position that does not count


def narrow(values: Array) -> Array:
    """Integers in the smallest signed dtype that holds them."""
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    return values.astype(np.min_scalar_type(min(low, -high - 1)) if high < 2**63 else values.dtype)


def read_labels(positions: Positions, name: str, *, named: bool = True) -> Array:
    """Labels as integers, or as text if no `classes=` turns them into ids. `named` is False for flags of 0 and 1."""
    values, classes = positions.take(name), positions.batch.inputs.classes if named else None
    if values.dtype.kind == "O" and any(isinstance(value, str) for value in values):
        if set(map(type, values)) != {str}:
            odd = np.array([not isinstance(value, str) for value in values])
            positions.flag(
                odd, lambda at, who: f"{name} of {who} is {values[at]!r}, among labels that are text; {MEND}"
            )
    elif values.dtype.kind == "O" and not len(values) and classes is None:
        return values
    else:
        values = _whole_numbers(positions, name, values)
    if classes is None:
        return values
    ids = class_ids(values, classes)
    unknown = (ids < 0) | (ids >= len(classes))
    positions.flag(
        unknown,
        lambda at, who: (
            f"{name} {values[at : at + 1].tolist()[0]!r} of {who} is not one of the {len(classes)} names in classes=; "
            "leave the position out with mask=, or with ignore_index in the target"
        ),
    )
    return narrow(ids)


def _whole_numbers(positions: Positions, name: str, values: Array) -> Array:
    if values.dtype.kind not in "biu":
        values = positions.numbers(name, finite=True)
        advice = "pass class scores as probs=, logits= or scores=" if name == "preds" else "it must be a class"
        odd = (values != np.trunc(values)) | (np.abs(values) > 2**53)
        positions.flag(odd, lambda at, who: f"{name} {spell(values[at])} of {who} is not a label; {advice}")
    return narrow(values)


def class_id(label: Any, rows: Rows) -> Any:
    """The label as the rows hold it: a name in `classes=` becomes its id."""
    names = rows.facts.get(CLASS_NAMES, ())
    return names.index(label) if label in names else label


def ignored_class(rows: Rows) -> Any:
    """Return the class that `ignore_index` names, as the rows hold it, or None if `classes=` shows that it is none."""
    ignored, names = rows.facts.get("ignore_index"), rows.facts.get(CLASS_NAMES, ())
    numbers_are_names = names and not any(isinstance(name, str) for name in names)
    return None if numbers_are_names and ignored not in names else class_id(ignored, rows)


def class_name(label: Any, rows: Rows) -> Any:
    """The label as the caller knows it."""
    names = rows.facts.get(CLASS_NAMES, ())
    return names[label] if isinstance(label, int) and 0 <= label < len(names) else label


def check_positive(positive: Any, labels: list[Any], rows: Rows) -> None:
    """Refuse a positive class that cannot be one of two, given the labels that occur."""
    unlike = labels and isinstance(labels[0], str) != isinstance(positive, str)
    if unlike or (len(labels) == 2 and positive not in labels):
        shown = ", ".join(repr(class_name(label, rows)) for label in labels)
        raise InputError(f"the positive class {positive!r} is not among the labels ({shown}); name it with positive=")
