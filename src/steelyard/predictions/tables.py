"""From a table of predictions, and perhaps a gold table, to examples."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.cells import Cells
from steelyard.files.column import Column
from steelyard.files.part import Use
from steelyard.files.table import Table
from steelyard.files.totals import leave_out_totals
from steelyard.inputs.keywords import OUTPUTS
from steelyard.metrics.registry import resolve
from steelyard.predictions import keys, label_lists
from steelyard.predictions.aggregates import for_each_column
from steelyard.predictions.class_labels import missing_codes
from steelyard.predictions.class_targets import ClassReader
from steelyard.predictions.joining import find_join
from steelyard.predictions.kinds import find_kind, holds_lists, read_numbers, usual_metrics
from steelyard.predictions.repeats import repeats_are_copies
from steelyard.predictions.request import Examples, Request
from steelyard.predictions.roles import find_possible_ids, find_roles, find_text, lists_each
from steelyard.predictions.score_columns import in_order_of

_NUMERIC = (*OUTPUTS, "values", "weight", "tokens", "bytes")


def _check_range(columns: list[Column], values: NDArray[np.float64], high: float, problem: str) -> None:
    if values.min() < 0 or values.max() > high:
        row, at = np.argwhere(((values < 0) | (values > high)).reshape(len(values), -1))[0]
        raise columns[at if len(columns) > 1 else 0].error(int(row), problem)


class TableReader:
    """The work of reading one set. Fields of the gold file are put in the order of the predictions."""

    def __init__(self, table: Table, gold: Table | None, request: Request) -> None:
        self.table, self.gold, self.request = table, gold, request
        self.examples = Examples(resolve(request.metrics))
        self.roles = find_roles(table, gold, request.columns, self.examples.metrics)
        self.order: NDArray[Any] | None = None  # each prediction's row in the gold file, if a key gave it
        kinds = {metric.target_kind for metric in self.examples.metrics.values()} - {"values"}
        if "texts" in kinds and len(kinds) > 1:
            raise InputError(
                "metrics of text and of labels or numbers read the columns differently; ask for each apart"
            )
        stated = "classes" if request.classes or request.positive is not None else None
        self.kind = next(
            (kind for kind in ("tags", "classes", "numbers", "relevance", "texts") if kind in kinds), stated
        )
        self.kind = "values" if "target" not in self.roles else self.kind or find_kind(self.roles)
        self.keeps_numbers = "numbers" in kinds
        if self.kind not in ("classes", "relevance") and "preds" in self.roles:
            for role in set(OUTPUTS) - request.columns.keys():
                self.roles.pop(role, None)
        if request.threshold is not None:
            self._decide_by_threshold()
        if len(targets := self.roles.get("target", ())) > 1:
            for role in self.roles.keys() & {"preds", *OUTPUTS}:
                given = lists_each(request.columns.get(role, ()))
                self.roles[role] = in_order_of(targets, self.roles[role], role, given=given)

    def _decide_by_threshold(self) -> None:
        if not self.roles.keys() & OUTPUTS:
            raise InputError("--threshold turns scores into labels; name them with --scores, --probs or --logits")
        self.roles.pop("preds", None)

    def read(self, *, texts: bool) -> Examples:
        """The examples, with their inputs if `texts`."""
        examples, roles = self.examples, self.roles
        if self.kind in ("numbers", "values"):
            self._leave_out_totals()
        if self.gold is not None:
            self._load()
            self._join(self.gold)
        if self.request.skip_empty:
            self._skip_empty()
        self._load()
        ids = {column: column.keys() for column in self._id_columns()}
        for role in _NUMERIC:
            if role == "values" and len(roles.get(role, ())) > 1:
                for column in roles[role]:
                    self._put(f"values.{column.name}", read_numbers([column]), column)
            elif role in roles:
                self._put(role, self._measured(role))
        for role in ("query", "cluster"):
            for column in roles.get(role, ()):
                self._put(role, keys.require_all(column, column.keys()))
        for column in roles.get("by", ()):
            self._put(f"by.{column.name}", keys.read_groups(column, examples.warnings), column)
        if self.kind != "values":
            self._read_targets()
        for column, own in ids.items():
            self._put_ids(column, own)
        if not examples.metrics:
            examples.metrics = usual_metrics(str(self.kind), roles)
        if len(values := roles.get("values", ())) > 1:
            examples.metrics = for_each_column(examples.metrics, [column.name for column in values])
        for column in find_text(self.table, self.gold, roles) if texts else ():
            first = column.peek()[0]
            if "text" in roles or isinstance(first[0] if isinstance(first, list) and first else first, str):
                examples.texts = self._aligned(keys.as_text(column), column)
        examples.details["columns"] = {role: ",".join(c.name for c in columns) for role, columns in roles.items()}
        examples.warnings[:0] = [*self.table.warnings, *(() if self.gold is None else self.gold.warnings)]
        return examples

    def _use(self, role: str) -> Use:
        """What a role's columns are to become."""
        columns = self.roles[role]
        if role == "text" or (len(columns) == 1 and holds_lists(columns[0])):
            return "text"
        if role not in ("target", "preds"):
            return "numbers" if role in _NUMERIC else "keys"
        if self.kind == "classes" and len(columns) == 1:
            return "labels"
        return "numbers" if self.kind in ("classes", "numbers", "relevance") else "text"

    def _load(self) -> None:
        """Parse the columns that are needed in one pass over each file."""
        uses = {column: use for role, columns in self.roles.items() for use in [self._use(role)] for column in columns}
        for table in dict.fromkeys(column.table for column in uses):
            table._store.load({column.index: use for column, use in uses.items() if column.table is table})

    def _leave_out_totals(self) -> None:
        self._load()
        roles = [role for role in self.roles if self._use(role) == "numbers"]
        leave_out_totals([column for role in roles for column in self.roles[role]])

    def _join(self, gold: Table) -> None:
        """Find each prediction's row in the gold file. A key that is named as ids are also serves as the ids."""
        roles = self.roles
        found = find_join(self.table, gold, roles, stated="ids" in self.request.columns)
        self.order = found.order
        unused = roles.pop("gold ids", None)
        if unused and not found.by and "ids" in roles:
            self.examples.warnings.append(
                f"rows were matched by position, since {roles['ids'][0]} of {self.table.name} and {unused[0]} of "
                f"{gold.name} are no key of the two files"
            )
        if found.by:
            roles["gold ids"] = [pair.theirs for pair in found.by]
            by_query = found.by[0].ours in roles.get("query", ())
            if found.by[-1].holds_ids and len(found.by) == (2 if by_query else 1):
                roles["ids"] = [found.by[-1].ours]

    def _gaps(self) -> dict[Column, NDArray[np.bool_]]:
        """Return which cells lack a label or a number, by column."""
        roles, request = self.roles, self.request
        gaps = {
            column: column._empty(numbers=self._use(role) == "numbers")
            for role in ("target", "preds", *_NUMERIC)
            for column in roles.get(role, ())
        }
        if self.kind == "texts":  # a system that wrote nothing has made a prediction
            for column in roles.get("preds", ()):
                if gaps[column].any() and not holds_lists(column):
                    texts = pc.utf8_trim_whitespace(column.strings(missing="null"))
                    gaps[column] = gaps[column] & np.asarray(pc.not_equal(texts, ""))
        sides: list[str] = [role for role in ("target", "preds") if role in roles]
        if sides and all(self._use(role) == "labels" for role in sides):
            found = {role: (roles[role][0], roles[role][0].typed_labels(missing=True)) for role in sides}
            scores = next((roles[role] for role in OUTPUTS if role in roles), [])
            width = len(scores) if len(scores) != 1 or not holds_lists(scores[0]) else _first_length(scores[0])
            for role, codes in missing_codes(found, width, request.classes, request.positive).items():
                column, labels = found[role]
                gaps[column] = gaps[column] | np.isin(labels.codes, codes)
        return gaps

    def _skip_empty(self) -> None:
        """Leave out, of both files, the examples that lack a label or a number."""
        gaps = self._gaps()
        if not any(gap.any() for gap in gaps.values()):
            return
        keep = ~np.logical_or.reduce([self._aligned(gap, column) for column, gap in gaps.items()])
        first = next(column.where(int(gap.argmax())) for column, gap in gaps.items() if gap.any())
        if not keep.any():
            raise InputError(f"{first}: every row has an empty cell, so --skip-empty leaves none; check the columns")
        self.examples.details["skipped"] = skipped = len(keep) - int(keep.sum())
        self.examples.warnings.append(
            f"{skipped:,} of {len(keep):,} rows were left out for an empty cell; one is at {first}"
        )
        self.table._store.select(keep)
        if self.gold is not None:
            wanted = keep if self.order is None else np.bincount(self.order[keep], minlength=len(self.gold)) > 0
            self.gold._store.select(wanted)
            if self.order is not None:
                self.order = (np.cumsum(wanted) - 1)[self.order[keep]]

    def _aligned(self, values: Any, column: Column) -> Any:
        if column.table is not self.gold or self.order is None:
            return values
        if isinstance(values, list):
            return [values[row] for row in self.order]
        return values[self.order] if isinstance(values, np.ndarray) else values.take(self.order)

    def _put(self, name: str, values: Any, column: Column | None = None) -> None:
        self.examples.fields[name] = self._aligned(values, column or self.roles[name][0])

    def _id_columns(self) -> list[Column]:
        """Return the column of ids or, without one, the columns that might show an example twice."""
        if "ids" in self.roles or "ids" in self.request.columns:
            return self.roles.get("ids", [])
        return find_possible_ids(self.table, self.roles)

    def _put_ids(self, column: Column, ids: Cells) -> None:
        """Use the ids if the user named them, or if each stands for one example. With queries, so does each pair."""
        examples, roles = self.examples, self.roles
        is_role = "ids" in roles
        distinct = keys.first_repeat(ids.drop_null() if ids.null_count else ids) is None
        usable = is_role and ("ids" in self.request.columns or not ids.null_count)
        if not distinct and "ids" not in self.request.columns:
            pairs = keys.joined([*(examples.fields[role] for role in roles.keys() & {"query"}), ids])
            if pairs is ids or keys.first_repeat(pairs.drop_null()) is not None:
                is_key = is_role and "gold ids" in roles and len(self.table) > len(self.gold or ())
                usable = repeats_are_copies(column, pairs, examples.fields, roles, is_key=is_key, is_obvious=is_role)
        if usable:
            examples.fields = {"ids": keys.require_all(column, ids), **examples.fields}
            examples.distinct_ids = distinct
        elif is_role:
            examples.warnings.append(
                f"{self.table.name}: {column} has {'gaps' if distinct else 'different examples under one id'}, so it "
                "was not taken for ids and every row counts"
            )
            del roles["ids"]

    def _measured(self, role: str) -> NDArray[np.float64]:
        columns = self.roles[role]
        values = read_numbers(columns, infinite=role == "scores" or (role == "logits" and len(columns) > 1))
        if role == "probs":
            _check_range(columns, values, 1, "is outside 0 to 1; pass --scores or --logits for other values")
        if role in ("weight", "tokens", "bytes"):
            _check_range(columns, values, np.inf, f"is negative, which --{role} cannot be; correct it")
        return values

    def _read_targets(self) -> None:
        roles, fields = self.roles, self.examples.fields
        if self.kind == "classes":
            ClassReader(roles, self.request, self.examples, self._aligned).read(keeps_numbers=self.keeps_numbers)
            return
        sides: dict[str, Column] = {role: roles[role][0] for role in ("preds", "target") if role in roles}
        for role, column in sides.items():
            if self.kind == "texts":
                self._put(role, _texts(role, roles[role]))
            elif self.kind == "tags":
                self._put(role, label_lists.read_lists(column, tags=True))
            else:
                self._put(role, read_numbers(roles[role]))
        if self.kind == "tags" and "preds" in sides:
            lists = {role: fields[role] for role in sides}
            label_lists.check_lengths(sides["preds"], lists)
            fields.update(label_lists.types_spelled_alike(self.table.name, lists))


def _texts(role: str, columns: list[Column]) -> list[Any]:
    """Read a text for each example, or a list of them. Several columns of targets are each a reference."""
    if len(columns) == 1:
        return columns[0].lists() if isinstance(columns[0].peek()[0], list) else columns[0].texts()
    if role != "target":
        raise InputError(f"--{role} takes one column of texts, and {len(columns)} were named; score each apart")
    rows = zip(*(column.strings(missing="").to_pylist() for column in columns), strict=True)
    return [[text for text in row if text.strip()] or [""] for row in rows]


def _first_length(column: Column) -> int:
    """Return how many numbers the first list in a column has."""
    first = next(filter(None, column.peek()), "")
    return len(first if isinstance(first, list) else first.strip("[] ").replace(",", " ").split())
