"""`--skip-empty`: leave out the examples that lack a label or a number."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.table import Table
from steelyard.inputs.keywords import OUTPUTS
from steelyard.predictions.class_labels import missing_codes
from steelyard.predictions.kinds import holds_lists, uses_of
from steelyard.predictions.options import ScoreOptions
from steelyard.predictions.roles import NUMERIC, Roles, label_columns
from steelyard.predictions.saved_set import SavedSet


def skip_empty(saved: SavedSet, tables: Sequence[Table], roles: Roles, kind: str, options: ScoreOptions) -> None:
    """Leave such examples out of all the tables, with a warning."""
    gaps = {column: gap for column, gap in _find_gaps(roles, kind, options).items() if gap.any()}
    if not gaps:
        return
    empty = np.logical_or.reduce(list(gaps.values()))
    first = next(column.where(int(gap.argmax())) for column, gap in gaps.items())
    if empty.all():
        raise InputError(f"{first}: every row has an empty cell, so --skip-empty leaves none; check the columns")
    saved.details["skipped"] = skipped = int(empty.sum())
    saved.warnings.append(f"{skipped:,} of {len(empty):,} rows were left out for an empty cell; one is at {first}")
    for table in tables:
        table.store.keep_rows(np.flatnonzero(~empty))


def _find_gaps(roles: Roles, kind: str, options: ScoreOptions) -> dict[Column, NDArray[np.bool_]]:
    """Return which cells lack a label or a number, by column."""
    uses, sides = uses_of(roles, kind), label_columns(roles)
    gaps = {
        column: column.empty_cells(numbers=uses[role] == "numbers")
        for role in ("target", "preds", *NUMERIC)
        for column in roles.get(role, ())
    }
    if kind == "texts":  # A system that wrote nothing has made a prediction.
        for column in roles.get("preds", ()):
            if gaps[column].any() and not holds_lists(column):
                texts = pc.utf8_trim_whitespace(column.strings(missing="null"))
                gaps[column] = gaps[column] & np.asarray(pc.not_equal(texts, ""))
    if sides and all(uses[role] == "labels" for role in sides):
        found = {role: (column, column.typed_labels(missing=True)) for role, column in sides.items()}
        for role, codes in missing_codes(found, _count_scores(roles), options.classes, options.positive).items():
            column, labels = found[role]
            gaps[column] = gaps[column] | np.isin(labels.codes, codes)
    return gaps


def _count_scores(roles: Roles) -> int:
    """Return how many class scores an example has, without converting any."""
    columns = next((roles[role] for role in OUTPUTS if role in roles), [])
    if len(columns) != 1 or not holds_lists(columns[0]):
        return len(columns)
    first = next(filter(None, columns[0].peek()), "")
    return len(first if isinstance(first, list) else first.strip("[] ").replace(",", " ").split())
