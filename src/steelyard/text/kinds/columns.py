"""Finding a task's columns in a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from steelyard.errors import InputError
from steelyard.files import Column, Table, read_table
from steelyard.files.names import USUAL_NAMES, name_key
from steelyard.files.source import Source
from steelyard.runner.settings import NO_COLUMN, Settings
from steelyard.text.kinds.base import GROUP, Examples
from steelyard.text.tasks import Task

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
class Columns:
    """The columns that a task reads."""

    table: Table
    text: Column
    text_pair: Column | None
    target: Column | None
    by: tuple[Column, ...]

    def examples(self, text: Any, target: Any = None, labels: Any = None, warnings: Sequence[str] = ()) -> Examples:
        """The set, given its texts and targets as the kind has converted them."""
        cells = {"text": text, "text_pair": self.text_pair and self.text_pair.strings(), "target": target}
        cells |= {GROUP + column.name: column.strings(missing="") for column in self.by}
        taken = {"text": self.text, "text_pair": self.text_pair, "target": None if target is None else self.target}
        return Examples(
            pa.table({name: column for name, column in cells.items() if column is not None}),
            self.table.sha256,
            {role: column.name for role, column in taken.items() if column is not None},
            self.text.where,
            labels or {},
            [*self.table.warnings, *warnings],
        )


def find_columns(task: Task, sources: Sequence[Source], settings: Settings) -> Columns:
    """The columns named by the user, else by the task."""
    given = [name for name in (settings.text, settings.text_pair, settings.target, *settings.by) if name is not None]
    usual = (*task.text, *task.text_pair, *task.target) if task.glue else ()
    table = read_table(sources, names=[*given, *usual], **settings.reading).head(settings.limit)
    layout = next((names for names in task.headerless if len(names) == len(table.names) and not table.has_header), ())

    def find(asked: str | int | None, names: Sequence[str], option: str) -> Column | None:
        if asked is not None:
            return None if asked == NO_COLUMN and not table.find(NO_COLUMN) else table.column(asked, option)
        return table.find(*names) or next((table.column(layout.index(n) + 1) for n in names if n in layout), None)

    text = find(settings.text, task.text, "--text")
    if text is None and len(table.names) == 1 and settings.text is None and not task.glue:
        text = table.column(1)
    if text is None:
        raise _missing(table, task, "the text", task.text, "--text")
    pair = find(settings.text_pair, task.text_pair if task.glue or settings.text is None else (), "--text-pair")
    if pair is None and task.glue and task.text_pair and settings.text_pair is None:
        raise _missing(table, task, "the second text", task.text_pair, "--text-pair")
    target = find(settings.target, task.target, "--target")
    by = tuple(table.column(name, "--by") for name in settings.by)
    if target is None and task.target and settings.target is None:
        used = {column.index for column in (text, pair, *by) if column is not None}
        spare = {name_key(name) for index, name in enumerate(table.names) if index not in used}
        if spare - _NOT_TARGETS or (spare and not table.has_header):
            raise _missing(table, task, "the target", task.target, "--target", f", or pass --target {NO_COLUMN}")
    if target is not None and target in (text, pair):
        raise InputError(f"{table.name}: {target} cannot be both a text and the target; check --text and --target")
    return Columns(table, text, pair, target, by)


def _missing(table: Table, task: Task, what: str, names: Sequence[str], option: str, more: str = "") -> InputError:
    return InputError(
        f"{table.name} has no column {names[0]!r}, where --task {task.name} looks for {what} (it has "
        f"{table.describe()}); give the column's name or its number from 1 with {option}{more}"
    )
