"""Class labels as callers give them and as rows hold them, and the facts that a record notes about them."""

from __future__ import annotations

from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, on_command_line, option
from steelyard.inputs.batch import MEND, Positions, class_ids, spell
from steelyard.metrics.dtypes import narrow
from steelyard.metrics.evidence import CLASS_NAMES
from steelyard.record.rows import Rows

CLASS_COUNT = "the number of classes"
MISSING = -1  # a multilabel position that does not count


def how_to_ignore(label: Any) -> str:
    """Return the advice on how to leave out the positions that have this target."""
    return "write -100 there" if on_command_line() else f"pass ignore_index={label}"


def read_labels(positions: Positions, name: str, *, named: bool = True) -> Array:
    """Return labels as integers, or as text if no `classes=` gives their ids. Flags of 0 and 1 are not `named`."""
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
    advice = "add it" if on_command_line() else "leave the position out with mask=, or with ignore_index in the target"
    unknown = (ids < 0) | (ids >= len(classes))
    positions.flag(
        unknown,
        lambda at, who: (
            f"{name} {values[at : at + 1].tolist()[0]!r} of {who} is not one of the {len(classes)} names in "
            f"{option('classes')}; {advice}"
        ),
    )
    return narrow(ids)


def _whole_numbers(positions: Positions, name: str, values: Array) -> Array:
    if values.dtype.kind not in "biu":
        values = positions.numbers(name, finite=True)
        advice = (
            f"pass class scores as {option('probs')}, {option('logits')} or {option('scores')}"
            if name == "preds"
            else "it must be a class"
        )
        odd = (values != np.trunc(values)) | (np.abs(values) > 2**53)
        positions.flag(odd, lambda at, who: f"{name} {spell(values[at])} of {who} is not a label; {advice}")
    return narrow(values)


def class_id(label: Any, rows: Rows) -> Any:
    """Return the label as the rows hold it: a name in `classes=` becomes its id."""
    names = rows.facts.get(CLASS_NAMES, ())
    return names.index(label) if label in names else label


def ignored_class(rows: Rows) -> Any:
    """Return the class that `ignore_index` names, as the rows hold it, or None if `classes=` shows that it is none."""
    ignored, names = rows.facts.get("ignore_index"), rows.facts.get(CLASS_NAMES, ())
    numbers_are_names = names and not any(isinstance(name, str) for name in names)
    return None if numbers_are_names and ignored not in names else class_id(ignored, rows)


def class_name(label: Any, rows: Rows) -> Any:
    """Return the label as the caller knows it."""
    names = rows.facts.get(CLASS_NAMES, ())
    return names[label] if isinstance(label, int) and 0 <= label < len(names) else label


def check_positive(positive: Any, labels: list[Any], rows: Rows) -> None:
    """Refuse a positive class that cannot be one of two, given the labels that occur."""
    unlike = labels and isinstance(labels[0], str) != isinstance(positive, str)
    if unlike or (len(labels) == 2 and positive not in labels):
        shown = ", ".join(repr(class_name(label, rows)) for label in labels)
        raise InputError(
            f"the positive class {positive!r} is not among the labels ({shown}); name it with {option('positive')}"
        )
