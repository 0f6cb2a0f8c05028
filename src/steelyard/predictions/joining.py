"""Pair each prediction with its row in the gold file: by a key that the files share, or else by position."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.cells import Cells
from steelyard.files.column import Column
from steelyard.files.names import USUAL_NAMES, is_id_name, is_row_number_name, is_usual_name, name_key
from steelyard.files.table import Table
from steelyard.inputs.keywords import OUTPUTS
from steelyard.predictions.keys import check_counts, comparable, first_repeat, joined, require_all
from steelyard.predictions.roles import MEASURED, Roles

_MOST_PAIRS = 50
_SAME = "both files need the same ids"
_BY_POSITION = "pass --ids none if the rows are in the same order"


def _counts_rows(keys: Cells) -> bool:
    """Return whether the keys are 0, 1, 2, ... or 1, 2, 3, ..."""
    if keys.type != pa.int64() or keys.null_count or keys[0].as_py() not in (0, 1):
        return False
    return bool((np.diff(keys.to_numpy()) == 1).all())


def _stems(keys: Cells) -> Cells:
    """Return the keys in lower case and, where they are paths, without their folder and extension."""
    if keys.type == pa.int64():
        return keys
    return pc.replace_substring_regex(pc.utf8_lower(keys), r"^\S*[/\\]|\.[a-z]\w{1,4}$", "")


@dataclass(frozen=True)
class ColumnPair:
    """A column of the predictions, and the column of the gold file that may hold the same values."""

    ours: Column
    theirs: Column

    @cached_property
    def _read(self) -> tuple[Cells, Cells]:
        return comparable(self.ours), comparable(self.theirs)

    @cached_property
    def keys(self) -> tuple[Cells, Cells]:
        """The cells of both, in one type."""
        ours, theirs = self._read
        return (
            (ours, theirs)
            if ours.type == theirs.type
            else (ours.cast(pa.large_string()), theirs.cast(pa.large_string()))
        )

    @cached_property
    def counting(self) -> tuple[bool, bool]:
        """Whether each of the two merely counts its rows."""
        return _counts_rows(self._read[0]), _counts_rows(self._read[1])

    @property
    def holds_ids(self) -> bool:
        """Whether both are named as ids are."""
        return is_id_name(self.ours.header) and is_id_name(self.theirs.header)

    def shows_other_rows(self) -> bool:
        """Return whether two columns of one length show that their files' rows are not in the same order."""
        ours, theirs = self.keys
        differ = pc.not_equal(ours, theirs).fill_null(False)
        if not pc.any(differ).as_py() or all(self.counting):
            return False
        names = [column.header for column in (self.ours, self.theirs)]
        same_name = name_key(names[0]) == name_key(names[1]) and not is_row_number_name(names[0])
        distinct = 2 * pc.count_distinct(ours).as_py() > len(ours)
        usual = all(is_usual_name(name, "ids") for name in names)
        both_rise = any(self.counting) and all(side.equals(side.sort()) for side in self._read)
        if both_rise and not (same_name and ours.type == pa.int64()):
            return False  # one file numbers its rows, and the other's ids are of another kind, in sorted order
        if distinct and self.holds_ids and (same_name or (usual and not any(self.counting))):
            return True
        ours, theirs = _stems(ours), _stems(theirs)
        differ = pc.not_equal(ours, theirs).fill_null(False)
        ours, theirs = ours.filter(differ), theirs.filter(differ)
        if distinct:
            return bool(2 * pc.sum(pc.is_in(ours, value_set=theirs), min_count=0).as_py() > len(ours))
        return len(ours) > 0 and bool(ours.sort().equals(theirs.sort()))


@dataclass(frozen=True)
class Join:
    """For each prediction, its row in the gold file, or None if that is its own row; and the columns of the key."""

    order: NDArray[Any] | None
    by: Sequence[ColumnPair] = ()


def _join_by(pairs: Sequence[ColumnPair]) -> Join:
    """Match each prediction to the gold row with its key. Every gold row must have a prediction."""
    keys = joined([require_all(pair.ours, pair.keys[0]) for pair in pairs])
    gold = joined([require_all(pair.theirs, pair.keys[1]) for pair in pairs])
    ours, theirs = pairs[-1].ours, pairs[-1].theirs
    if (row := first_repeat(gold)) is not None:
        raise theirs.error(row, "is the id of an earlier row too; the gold file needs one row an id")
    found = pc.index_in(keys, value_set=gold)
    if found.null_count:
        row = pc.index(found.is_null(), True).as_py()
        raise ours.error(row, f"is not an id in {theirs.table.name} ({found.null_count:,} such in all); {_SAME}")
    order: NDArray[Any] = found.to_numpy()
    if len(missing := np.flatnonzero(np.bincount(order, minlength=len(gold)) == 0)):
        problem = f"has no prediction in {ours.table.name} ({len(missing):,} such in all)"
        raise theirs.error(int(missing[0]), f"{problem}; {_SAME}")
    return Join(order, pairs)


def _fitting(pairs: Sequence[ColumnPair]) -> Join | None:
    """Return the join by these columns, if they are a key. Only ids may repeat among the predictions."""
    if len(pairs[0].ours.table) == len(pairs[0].theirs.table) or pairs[-1].holds_ids:
        with suppress(InputError):
            return _join_by(pairs)
    return None


def _id_pairs(gold: Table, roles: Roles) -> list[ColumnPair]:
    """Return the columns of ids, after those of queries if both files have them: documents repeat across queries."""
    if "ids" not in roles or "gold ids" not in roles:
        return []
    pairs = [ColumnPair(roles["ids"][0], roles["gold ids"][0])]
    for query in roles.get("query", ()):
        if query.table is not gold and (theirs := gold.find(query.name, *sorted(USUAL_NAMES["query"]))):
            pairs.insert(0, ColumnPair(query, theirs))
    return pairs


def _unmeasured_columns(table: Table, roles: Roles) -> list[Column]:
    """Return the columns that hold neither targets nor a model's outputs."""
    results = ("target", "preds", *OUTPUTS)
    measured = {column for role in MEASURED for column in roles.get(role, ())}
    return [column for column in table.columns if column not in measured and not is_usual_name(column.header, *results)]


def _readable(pairs: Sequence[ColumnPair]) -> list[ColumnPair]:
    """Return the pairs that can be read as keys, which images and nested lists cannot."""
    readable = []
    for pair in pairs:
        with suppress(InputError):
            readable += [pair] if pair.keys else []
    return readable


def _renamed_keys(table: Table, gold: Table, roles: Roles) -> list[ColumnPair]:
    """Return the first other column of each file as a pair, if they may be one key, as `image` and `file` may.

    Such a pair can show that the rows are in another order. It never joins them, as it may be a label and a prediction.
    """
    ours, theirs = (
        [c for c in _unmeasured_columns(home, roles) if not is_row_number_name(c.header)] for home in (table, gold)
    )
    pairs = _readable([ColumnPair(ours[0], theirs[0])] if ours and theirs else [])
    return [p for p in pairs if first_repeat(p.keys[1]) is None and not _counts_rows(p.keys[1].sort())]


def _shared_columns(table: Table, gold: Table, roles: Roles) -> list[ColumnPair]:
    """Return the columns that have one name in both files, and the pairs of other columns that may be ids."""
    ours, theirs = _unmeasured_columns(table, roles), _unmeasured_columns(gold, roles)
    by_name = {name_key(column.header): column for column in theirs if column.header}
    pairs = [ColumnPair(column, by_name[key]) for column in ours if (key := name_key(column.header)) in by_name]
    paired = {column for pair in pairs for column in (pair.ours, pair.theirs)}
    ours, theirs = (
        [c for c in side if c not in paired and (is_id_name(c.header) or not c.header)][:5] for side in (ours, theirs)
    )
    pairs += [ColumnPair(column, other) for column in ours for other in theirs]
    return _readable(sorted(pairs, key=lambda pair: not pair.holds_ids)[:_MOST_PAIRS])


def _proven_join(table: Table, pairs: Sequence[ColumnPair]) -> Join | None:
    """Return the join by a column that is a key of both files. All such columns must agree."""
    joins = []
    for pair in pairs:
        names = [column.header for column in (pair.ours, pair.theirs)]
        row_numbers = all(pair.counting) and any(map(is_row_number_name, names))
        # A file that was saved with a new index does not share it with the other, whose rows may be in the same order.
        new_index = any(pair.counting) and not pair.holds_ids
        if not row_numbers and not new_index and (found := _fitting([pair])):
            joins.append(found)
    for other in joins[1:]:
        if not np.array_equal(np.asarray(other.order), np.asarray(joins[0].order)):
            raise InputError(
                f"{table.name}: {joins[0].by[0].ours} and {other.by[0].ours} pair the rows with those of the gold file "
                "differently; name the one to join by with --ids"
            )
    return joins[0] if joins else None


def _check_blank_rows(table: Table, gold: Table) -> None:
    """Refuse to join by position if blank rows may be empty cells, which would pair the other rows differently."""
    if min(len(table.names), len(gold.names)) > 1:
        return
    ours, theirs = table.store.blank_rows(), gold.store.blank_rows()
    inner = [[row for row in rows if row < len(table)] for rows in (ours, theirs)]
    # As empty cells, they must leave the files equally long. Blank rows at the end may be cells, or be nothing.
    if inner[0] != inner[1] and max(map(len, inner)) <= min(len(ours), len(theirs)):
        row = next(min(pair) for pair in zip_longest(*inner, fillvalue=len(table)) if pair[0] != pair[1])
        raise InputError(
            f"{table.name} and {gold.name} have blank rows in different places, so that from "
            f"{table.columns[0].where(row)} on, the rows may be out of step; fill them in if they are empty cells, or "
            "remove them if they are not"
        )


def join_gold(table: Table, gold: Table, roles: Roles, warnings: list[str], *, stated: bool) -> bool:
    """Put the gold table's rows in the order of the predictions, and return whether any has several predictions.

    A key that is named as ids are also becomes the role `ids`. If `stated`, the user named the ids in `roles`, or said
    that there are none.
    """
    found, unused = _find_join(table, gold, roles, stated=stated), roles.pop("gold ids", None)
    if found.order is None:
        _check_blank_rows(table, gold)
        if unused and "ids" in roles:
            warnings.append(
                f"rows were matched by position, since {roles['ids'][0]} of {table.name} and {unused[0]} of "
                f"{gold.name} are no key of the two files"
            )
        return False
    roles["gold ids"] = [pair.theirs for pair in found.by]
    by_query = found.by[0].ours in roles.get("query", ())
    if found.by[-1].holds_ids and len(found.by) == (2 if by_query else 1):
        roles["ids"] = [found.by[-1].ours]
    repeats = len(table) > len(gold)
    gold.store.keep_rows(found.order)
    return repeats


def _find_join(table: Table, gold: Table, roles: Roles, *, stated: bool) -> Join:
    """Pair the rows of the two files, or refuse if their columns show that neither a key nor the position does."""
    ids = _id_pairs(gold, roles)
    if stated:
        if ids:
            return _join_by(ids)
        check_counts(table.name, len(table), gold.name, len(gold))
        return Join(None)
    by_ids = _fitting(ids) if ids else None
    if by_ids and not all(ids[-1].counting):
        return by_ids
    pairs = _shared_columns(table, gold, roles)
    found = _proven_join(table, pairs)
    if found and not all(found.by[0].counting):
        in_place = by_ids and np.array_equal(np.asarray(found.order), np.asarray(by_ids.order))
        return by_ids if by_ids and in_place else found
    if len(table) != len(gold):
        if ids:
            return _join_by(ids)
        check_counts(table.name, len(table), gold.name, len(gold))
    renamed = [] if by_ids or found else _renamed_keys(table, gold, roles)
    against = [pair for pair in dict.fromkeys([*pairs, *renamed]) if pair.shows_other_rows()]
    if not against:
        return by_ids or found or Join(None)
    alike = [p for p in pairs if not any(p.counting) and p.keys[0].sort().equals(p.keys[1].sort())]
    if len(alike) > 1 and all(pair in alike for pair in against) and (together := _fitting(alike)):
        return together
    pair = against[0]
    if pair.holds_ids:
        try:
            _join_by([pair])
        except InputError as error:
            raise InputError(f"{error}, or {_BY_POSITION}") from None
    raise InputError(
        f"{table.name}: {pair.ours} shows its rows in another order than {pair.theirs} of {gold.name}, and nothing "
        f"proves how they pair; give --ids a column whose name and values both files share, or {_BY_POSITION}"
    )
