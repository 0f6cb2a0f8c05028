"""Finding the column that plays a role, such as the target: the one that was asked for, or one with a usual name."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from steelyard.errors import InputError, option
from steelyard.files.column import Column
from steelyard.files.names import is_id_name, is_row_number_name, is_usual_name
from steelyard.files.table import Table

NO_COLUMN = "none"


def find_column(
    table: Table,
    role: str,
    asked: str | int | None = None,
    *,
    preferred: Sequence[str] = (),
    usual: bool = True,
    taken: Collection[Column | None] = (),
) -> Column | None:
    """Return the column for a role, or None if the table has none. Two with usual names are refused.

    Args:
        table: where to look.
        role: the option that names the column, such as `target` or `text_pair`. It is also the key in `USUAL_NAMES`.
        asked: the name or the number from 1 that the caller gave, or `none` for no column.
        preferred: names to try in this order before the usual ones, such as those of a benchmark's own files.
        usual: whether to try the usual names.
        taken: columns that already have a role.
    """
    if asked is not None:
        return None if asked == NO_COLUMN and not table.find(NO_COLUMN) else table.column(asked, option(role))
    if (named := table.find(*preferred)) or not usual:
        return named
    return only_one(with_usual_name(table, role, taken), role)


def with_usual_name(table: Table, role: str, taken: Collection[Column | None] = ()) -> list[Column]:
    """Return the columns that have a usual name for the role, and are not taken."""
    return [column for column in table.columns if is_usual_name(column.header, role) and column not in taken]


def holds_ids(column: Column) -> bool:
    """Return whether a column is named as ids or the numbers of rows are, and so is no target under an odd name."""
    return column.table.has_header and (is_id_name(column.header) or is_row_number_name(column.header))


def only_one(columns: Sequence[Column], role: str) -> Column | None:
    """Return the one column that could play the role, or None. If several could, the caller must choose."""
    if len(columns) > 1:
        names = " and ".join(repr(column.name) for column in columns[:5])
        raise InputError(f"{columns[0].table.name}: each of {names} could be the {role}; choose with {option(role)}")
    return columns[0] if columns else None


def missing_column(table: Table, role: str, what: str, otherwise: str = "") -> InputError:
    """Return the error for a role that no column was found for. `what` is as in "the text"."""
    remedy = f"{option(role)}, or {otherwise}" if otherwise else option(role)
    return InputError(f"{table.name}: which column holds {what}? Pass {remedy}; it has {table.describe()}")
