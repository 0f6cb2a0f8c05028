"""Finding a text task's columns in a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from steelyard.errors import InputError, option
from steelyard.files import Column, Table, read_table
from steelyard.files.finder import NO_COLUMN, find_column
from steelyard.files.names import USUAL_NAMES, name_key
from steelyard.files.sets import File
from steelyard.runner.task import Examples, Selection, Task, group_cells

TEXT_NAMES = ("text", "sentence", "sentence1", "text1", "text_a", "premise", "question1", "review", "content", "tweet")
PAIR_NAMES = ("text_pair", "sentence2", "text2", "text_b", "hypothesis", "question2")
TARGET_NAMES = ("label", "labels", "target", "gold_label", "gold")

# What GLUE's unlabelled files hold beside their texts. Any other spare column may be a target under an odd name.
_NOT_TARGETS = USUAL_NAMES["ids"] | {
    name_key(name)
    for name in (
        *("", "#1 ID", "#2 ID", "qid1", "qid2", "promptID", "pairID", "genre", "filename", "year", "old_index"),
        *("source1", "source2", "sentence1_parse", "sentence2_parse"),
        *("sentence1_binary_parse", "sentence2_binary_parse"),
    )
}


@dataclass(frozen=True)
class ColumnNames:
    """The names that each of a task's columns goes by, likeliest first.

    Attributes:
        fixed: whether these are a benchmark's own columns, all of which its files have.
        headerless: the names of all columns, for a file of the benchmark's that has no header.
    """

    text: tuple[str, ...]
    text_pair: tuple[str, ...] = ()
    target: tuple[str, ...] = ()
    fixed: bool = False
    headerless: tuple[str, ...] = ()


@dataclass(frozen=True)
class TextColumns:
    """The columns that a task reads."""

    table: Table
    text: Column
    text_pair: Column | None
    target: Column | None
    by: Sequence[Column]

    def examples(self, text: Any, target: Any = None, labels: Mapping[str, str] | None = None) -> Examples:
        """Return the set, given its texts and targets as the task has converted them."""
        cells = {"text": text, "text_pair": self.text_pair and self.text_pair.strings(), "target": target}
        cells |= group_cells(self.by)
        taken = {"text": self.text, "text_pair": self.text_pair, "target": None if target is None else self.target}
        return Examples(
            pa.table({name: column for name, column in cells.items() if column is not None}),
            self.table.sha256,
            {role: column.name for role, column in taken.items() if column is not None},
            self.text.where,
            labels or {},
            self.table.warnings,
        )


def find_columns(task: Task, names: ColumnNames, files: Sequence[File], selection: Selection) -> TextColumns:
    """Return the columns that the task's options `text`, `text_pair` and `target` name, or else its usual ones."""
    asked = {role: task.options.get(role) for role in ("text", "text_pair", "target")}
    expected = [name for name in (*asked.values(), *selection.by) if name is not None]
    if names.fixed:
        expected += [*names.text, *names.text_pair, *names.target]
    table = read_table(files, names=expected, **selection.reading).head(selection.limit)
    layout = names.headerless if len(names.headerless) == len(table.names) and not table.has_header else ()

    def find(role: str, usual: Sequence[str]) -> Column | None:
        number = next((layout.index(name) + 1 for name in usual if name in layout), None)
        return find_column(table, role, number if asked[role] is None else asked[role], preferred=usual, usual=False)

    def missing(role: str, what: str, otherwise: str = "") -> InputError:
        return InputError(
            f"{table.name} has no column {getattr(names, role)[0]!r}, where {option('task', task.name)} looks for "
            f"{what} (it has {table.describe()}); give the column's name or its number from 1 with "
            f"{option(role)}{otherwise}"
        )

    text = find("text", names.text)
    if text is None and len(table.names) == 1 and asked["text"] is None and not names.fixed:
        text = table.column(1)
    if text is None:
        raise missing("text", "the text")
    pair = find("text_pair", names.text_pair if names.fixed or asked["text"] is None else ())
    if pair is None and names.fixed and names.text_pair and asked["text_pair"] is None:
        raise missing("text_pair", "the second text")
    target = find("target", names.target)
    by = selection.find_groups(table)
    if target is None and names.target and asked["target"] is None:
        spare = {name_key(column.header) for column in table.columns if column not in (text, pair, *by)}
        if spare - _NOT_TARGETS or (spare and not table.has_header):
            raise missing("target", "the target", f", or pass {option('target', NO_COLUMN)}")
    if target is not None and target in (text, pair):
        raise InputError(
            f"{table.name}: {target} cannot be both a text and the target; "
            f"check {option('text')} and {option('target')}"
        )
    return TextColumns(table, text, pair, target, by)
