"""From a table of predictions, and perhaps a gold table, to examples."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from steelyard.core.inputs import OUTPUTS
from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.conll import TAG
from steelyard.files.part import Use
from steelyard.files.predictions import class_metrics, keys
from steelyard.files.predictions.classes import number_classes
from steelyard.files.predictions.kinds import find_kind, holds_lists, kind_of, usual_metrics
from steelyard.files.predictions.request import Examples, Request
from steelyard.files.predictions.roles import find_roles, find_text
from steelyard.files.table import Table
from steelyard.files.totals import leave_out_totals
from steelyard.metrics.registry import resolve

_NUMERIC = (*OUTPUTS, "values", "weight", "tokens", "bytes")


def _numbers(columns: list[Column], *, infinite: bool = False) -> NDArray[np.float64]:
    """One number an example; or a row of them, from several columns or one of lists."""
    if len(columns) > 1:
        return np.stack([column.numbers(infinite=infinite) for column in columns], axis=1)
    if holds_lists(columns[0]):
        vectors = columns[0].vectors(infinite=infinite)
        return vectors[:, 0] if vectors.shape[1:] == (1,) else vectors
    return columns[0].numbers(infinite=infinite)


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
        self.order: keys.Order = None
        kinds = set(map(kind_of, self.examples.metrics.values())) - {"values"}
        if "texts" in kinds and len(kinds) > 1:
            raise InputError(
                "metrics of text and of labels or numbers read the columns differently; ask for each apart"
            )
        stated = "classes" if request.classes or request.positive is not None else None
        self.kind = next((kind for kind in ("tags", "classes", "numbers", "ranks", "texts") if kind in kinds), stated)
        self.kind = "values" if "target" not in self.roles else self.kind or find_kind(self.roles)
        self.keeps_numbers = "numbers" in kinds
        if self.kind not in ("classes", "ranks") and "preds" in self.roles:
            self._drop_unasked_scores()
        if request.threshold is not None:
            self._decide_by_threshold()

    def _decide_by_threshold(self) -> None:
        if not self.roles.keys() & OUTPUTS:
            raise InputError("--threshold turns scores into labels; name them with --scores, --probs or --logits")
        self.roles.pop("preds", None)

    def _drop_unasked_scores(self) -> None:
        for role in set(OUTPUTS) - self.request.columns.keys():
            self.roles.pop(role, None)
            self.examples.fields.pop(role, None)

    def read(self, *, texts: bool) -> Examples:
        """The examples, with their inputs if `texts`."""
        examples, roles = self.examples, self.roles
        if self.kind in ("numbers", "values"):
            self._leave_out_totals()
        if self.request.skip_empty:
            self._skip_empty()
        self._load()
        self._line_up()
        for role in _NUMERIC:
            if role in roles:
                self._put(role, self._measured(role))
        for role in ("query", "cluster"):
            for column in roles.get(role, ()):
                self._put(role, keys.require_all(column, column.keys()))
        for column in roles.get("by", ()):
            self._put(f"by.{column.name}", keys.read_groups(column, examples.warnings), column)
        if self.kind != "values":
            self._read_targets()
        if not examples.metrics:
            examples.metrics = usual_metrics(str(self.kind), roles)
        for column in find_text(self.table, self.gold, roles) if texts else ():
            first = column.peek()[0]
            if "text" in roles or isinstance(first[0] if isinstance(first, list) and first else first, str):
                examples.texts = self._aligned(_as_text(column), column)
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
        return "numbers" if self.kind in ("classes", "numbers", "ranks") else "text"

    def _load(self) -> None:
        """Parse the columns that are needed in one pass over each file."""
        uses = {column: use for role, columns in self.roles.items() for use in [self._use(role)] for column in columns}
        for table in dict.fromkeys(column.table for column in uses):
            table._store.load({column.index: use for column, use in uses.items() if column.table is table})

    def _leave_out_totals(self) -> None:
        self._load()
        roles = [role for role in self.roles if self._use(role) == "numbers"]
        leave_out_totals([column for role in roles for column in self.roles[role]])

    def _line_up(self) -> None:
        self._read_ids()
        if self.gold is not None and self.order is None:
            keys.check_counts(self.table.name, len(self.table), self.gold.name, len(self.gold))

    def _skip_empty(self) -> None:
        """Leave out, of both files, the examples that lack a label or a number."""
        gaps = {
            column: column._empty(numbers=self._use(role) == "numbers")
            for role in ("target", "preds", *_NUMERIC)
            for column in self.roles.get(role, ())
        }
        if not any(gap.any() for gap in gaps.values()):
            return
        if self.gold is not None:
            self._line_up()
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
            self.order = None

    def _aligned(self, values: Any, column: Column) -> Any:
        if column.table is not self.gold or self.order is None:
            return values
        if isinstance(values, list):
            return [values[row] for row in self.order]
        return values[self.order] if isinstance(values, np.ndarray) else values.take(self.order)

    def _put(self, name: str, values: Any, column: Column | None = None) -> None:
        self.examples.fields[name] = self._aligned(values, column or self.roles[name][0])

    def _read_ids(self) -> None:
        """Ids that the user named must fit. Those found by their name are used only if they do."""
        if "ids" not in self.roles:
            self.roles.pop("gold ids", None)
            return
        column, named = self.roles["ids"][0], "ids" in self.request.columns
        ids = column.keys()
        self.examples.distinct_ids = not ids.null_count and keys.first_repeat(ids) is None
        if not named and not self.examples.distinct_ids:
            self.examples.warnings.append(
                f"{self.table.name}: {column} has {'gaps' if ids.null_count else 'repeats'}, so it was not taken for "
                f"ids and every row counts; pass --ids {column.name} to count each id once"
            )
            del self.roles["ids"]
            self.roles.pop("gold ids", None)
            return
        self.examples.fields["ids"] = keys.require_all(column, ids)
        for theirs in self.roles.get("gold ids", ()):
            try:
                self.order = keys.join(column, ids, theirs)
            except InputError as error:
                if named or len(ids) != len(theirs.table):
                    raise
                self.examples.warnings.append(f"rows were matched by position, since the ids do not fit: {error}")
                del self.roles["gold ids"]

    def _measured(self, role: str) -> NDArray[np.float64]:
        columns = self.roles[role]
        values = _numbers(columns, infinite=role == "scores" or (role == "logits" and len(columns) > 1))
        if role == "probs":
            _check_range(columns, values, 1, "is outside 0 to 1; pass --scores or --logits for other values")
        if role in ("weight", "tokens", "bytes"):
            _check_range(columns, values, np.inf, f"is negative, which --{role} cannot be; correct it")
        return values

    def _read_targets(self) -> None:
        sides: list[str] = [role for role in ("preds", "target") if role in self.roles]
        first = self.roles["target"][0]
        if self.kind == "classes" and len(self.roles["target"]) == 1 and not holds_lists(first):
            self._read_classes(sides)
            return
        for role in sides:
            columns = self.roles[role]
            if self.kind == "texts":
                self._put(role, columns[0].lists() if isinstance(columns[0].peek()[0], list) else columns[0].texts())
            elif self.kind == "tags" or (self.kind == "classes" and len(columns) == 1):
                self._put(role, _sequences(columns[0], tags=self.kind == "tags"))
            else:
                self._put(role, _numbers(columns))
        fields = self.examples.fields
        if self.kind in ("tags", "classes") and "preds" in fields and len(self.roles["target"]) == 1:
            for row, (target, preds) in enumerate(zip(fields["target"], fields["preds"], strict=True)):
                if len(target) != len(preds):
                    problem = f"has {len(preds)} labels, and its target {len(target)}; both need one a position"
                    raise self.roles["preds"][0].error(row, problem)
        if self.kind == "classes":
            several = len(self.roles["target"]) > 1 or None
            self.examples.options["multilabel"] = (
                several if self.request.multilabel is None else self.request.multilabel
            )
            self.examples.options["classes"] = list(self.request.classes) or None
            self.examples.metrics = self.examples.metrics or class_metrics.usual(fields, self.request, binary=False)

    def _read_classes(self, sides: list[str]) -> None:
        examples, request = self.examples, self.request
        if len(self.roles.get("preds", ())) > 1:
            raise InputError("--preds takes one column of labels; give class scores as --probs, --logits or --scores")
        found = {role: (self.roles[role][0], self.roles[role][0].labels()) for role in reversed(sides)}
        output = next((role for role in OUTPUTS if role in self.roles), "")
        width = int(np.prod(examples.fields[output].shape[1:])) if output else 0
        named = output and self.table.has_header and len(self.roles[output]) > 1
        names = [column.name for column in self.roles[output]] if named else []
        classes = number_classes(
            found, names, width, request.classes, request.positive, renumber=not self.keeps_numbers
        )
        if self.keeps_numbers and classes.names is not None:
            raise InputError("to get metrics of classes and of numbers at once, the labels must be whole numbers")
        for role in sides:
            self._put(role, classes.ids[role])
        if width == 1 and classes.positive is None and "preds" in sides and not examples.metrics:
            self._drop_unasked_scores()  # of no known class, it is most likely the prediction's confidence
        if width == 1 and output in self.roles:
            class_metrics.check_single_score(self.roles[output][0], output, classes)
            if "preds" in sides and output not in request.columns:
                class_metrics.check_not_confidence(self.roles[output][0], output, examples.fields, classes)
        binary = classes.count == 2 and (classes.positive is not None or width == 2)
        metrics = examples.metrics or class_metrics.usual(examples.fields, request, binary=binary)
        examples.metrics = class_metrics.aimed(metrics, classes, width, self.table.name)
        examples.options["classes"] = classes.names
        examples.warnings += classes.warnings
        if classes.names is not None:
            examples.details["classes"] = classes.names
        if binary:
            examples.details["positive"] = classes.name(1 if classes.positive is None else classes.positive)


def _sequences(column: Column, *, tags: bool) -> list[list[Any]]:
    """A list of labels an example."""
    rows = column.lists()
    for at, row in enumerate(rows):
        for item in row:
            if not (isinstance(item, str) and TAG.fullmatch(item) if tags else isinstance(item, str | int | float)):
                wanted = "tag such as O or B-PER" if tags else "label"
                raise column.error(at, f"holds {item!r:.40}, which is not a {wanted}; correct it")
    if not tags and all(isinstance(item, str) and item.lstrip("-").isdecimal() for row in rows for item in row):
        return [list(map(int, row)) for row in rows]
    return rows


def _as_text(column: Column) -> Any:
    if not isinstance(column.peek()[0], list):
        return column.strings(missing="")
    words = ((item if isinstance(item, str) else json.dumps(item) for item in row) for row in column.lists())
    return pa.array(map(" ".join, words), pa.large_string())
