"""Reading multiple-choice questions: each row's prompt, its choices, and the place of the right one."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from steelyard.errors import InputError, option
from steelyard.files import Column, Table, read_table
from steelyard.files.finder import NO_COLUMN, find_column, holds_ids, missing_column, only_one
from steelyard.files.names import name_key
from steelyard.files.sets import File
from steelyard.runner.task import Examples, Selection, group_cells
from steelyard.text.answers import Choices, find_answers
from steelyard.text.templates import Template, usual_prompt

_PROMPT_NAMES = ("query", "question", "question_stem", "text", "goal", "ctx")
_LIST_NAMES = ("choices", "options", "endings", "question.choices")
_TARGET_NAMES = ("answer", "answerKey", "answer_index", "answer_idx", "gold", "label", "target", "correct")
_IN_A_SERIES = re.compile(r"[a-z]|(choices?|options?|endings?|answers?|sol|solution)([a-z]|\d+)")
# Without quotes, nothing tells the spaces and commas inside a choice from those between two.
_WRITTEN_LIST = re.compile(r"\s*\[\s*(['\"].*|[-+\d.,\s]*)\]\s*", re.DOTALL)
_BLANK = re.compile(r"(?<!\w)_+(?!\w)")


def read_questions(
    files: Sequence[File],
    selection: Selection,
    *,
    prompt: str | None,
    choices: Sequence[str | int],
    target: str | int | None,
    target_format: str | None,
) -> Examples:
    """Return a set with the columns `text` and `choices`, and if it is labelled, the right choice's index `target`."""
    template = None if prompt is None else Template.parse(prompt)
    named = [*(template.columns if template else ()), *choices, target, *selection.by]
    whole = read_table(files, names=[name for name in named if name is not None], **selection.reading)
    table = whole.head(selection.limit)
    template = template or Template((usual_prompt(table, _PROMPT_NAMES).name,), ("", ""))
    prompts, columns = template.fill(table), _choice_columns(table, choices)
    if not any(map(str.strip, prompts)):
        raise InputError(f"{table.name}: every prompt is empty; fill in the questions, or check {option('prompt')}")
    groups = selection.find_groups(table)
    answers = _target_column(table, target, [*template.find(table), *columns, *groups])
    offered = _read_choices(columns)
    cells = {"text": pa.array(prompts, pa.large_string()), "choices": pa.array(offered.texts, pa.list_(pa.string()))}
    cells |= group_cells(groups)
    taken = {"prompt": ", ".join(template.columns), "choices": ", ".join(column.name for column in columns)}
    if answers is not None:

        def of_all_rows() -> tuple[Column, Choices]:
            return Column(whole, answers.index), _read_choices([Column(whole, each.index) for each in columns])

        if found := find_answers(answers, offered, target_format, of_all_rows):
            cells["target"], taken["target"] = pa.array(found[1], pa.int64()), f"{answers.name} ({found[0]})"
    warnings = table.warnings
    if not template.literals[-1].strip() and all(map(_BLANK.search, prompts)):
        warnings.append(
            f"every prompt of {table.name} has a blank, and a choice is scored after the prompt, not in the blank; "
            "give the text before it as the prompt, and end each choice with the text after it"
        )
    return Examples(pa.table(cells), table.sha256, taken, columns[0].where, warnings=warnings)


def _with_names(table: Table, names: Sequence[str]) -> list[Column]:
    keys = set(map(name_key, names))
    return [column for column in table.columns if name_key(column.header) in keys]


def _choice_columns(table: Table, asked: Sequence[str | int]) -> list[Column]:
    """Return the one column of lists, or a column for each choice. The hub's ARC has its lists in `choices.text`."""
    if asked:
        columns = [table.find(f"{name}.text") or table.column(name, option("choices")) for name in asked]
        if len(set(columns)) < len(columns):
            raise InputError(f"{option('choices')} names a column twice; give each once")
        return columns
    if lists := only_one(_with_names(table, [*_LIST_NAMES, *(f"{name}.text" for name in _LIST_NAMES)]), "choices"):
        return [lists]
    series = {name_key(column.header): column for column in table.columns}
    names = sorted(filter(_IN_A_SERIES.fullmatch, series), key=lambda name: (len(name), name))
    stem = names[0][:-1] if names else ""
    for endings in (string.ascii_lowercase, range(100), range(1, 100)):
        if len(names) > 1 and names == [f"{stem}{ending}" for ending in endings[: len(names)]]:
            return [series[name] for name in names]
    raise missing_column(table, "choices", "the choices")


def _target_column(table: Table, asked: str | int | None, taken: Sequence[Column]) -> Column | None:
    if asked is not None:
        return find_column(table, "target", asked)
    spare = [column for column in table.columns if column not in taken and column not in map(_labels_beside, taken)]
    found = only_one([column for column in _with_names(table, _TARGET_NAMES) if column in spare], "target")
    if found is None and not all(map(holds_ids, spare)):
        raise missing_column(table, "target", "the right answers", option("target", NO_COLUMN))
    return found


def _labels_beside(column: Column) -> Column | None:
    """Return the column `NAME.label` that goes with `NAME.text`."""
    return column.table.find(f"{column.name[:-5]}.label") if column.name.endswith(".text") else None


def _read_choices(columns: Sequence[Column]) -> Choices:
    choices = _from_lists(columns[0]) if len(columns) == 1 else _from_columns(columns)
    for row, texts in enumerate(choices.texts):
        if blank := [place for place, text in enumerate(texts) if not text.strip()]:
            where = columns[min(blank[0], len(columns) - 1)].where(row)
            raise InputError(f"{where}: choice {blank[0] + 1} is empty; fill it in, or take it out of the question")
        if len(texts) < 2:
            raise InputError(
                f"{columns[0].where(row)}: a question needs two choices or more; add one, or remove the row"
            )
    return choices


def _from_columns(columns: Sequence[Column]) -> Choices:
    """Read a column for each choice. A question with fewer choices leaves its last cells empty."""
    rows = [list(row) for row in zip(*map(_cells_of, columns), strict=True)]
    for row in rows:
        while row and not row[-1].strip():
            row.pop()
    names = [column.header for column in columns]
    return Choices(rows, [names[: len(row)] for row in rows] if all(names) else None)


def _cells_of(column: Column) -> list[str]:
    """Return a column's texts. A space that opens every one of them was typed after the separator."""
    cells: list[str] = column.strings(missing="").to_pylist()
    return [cell.lstrip(" ") for cell in cells] if all(cell[0] == " " for cell in cells if cell) else cells


def _from_lists(column: Column) -> Choices:
    """Read a list of texts in each cell, or of objects with `text` and `label`, as ARC's own files have them."""
    if not any(isinstance(cell, list) for cell in column.peek()):
        for row, cell in enumerate(column.texts()):
            if not _WRITTEN_LIST.fullmatch(cell):
                raise column.error(
                    row, f'is not a list such as ["yes", "no"]; correct it, or give several {option("choices")}'
                )
    rows, beside = column.lists(), _labels_beside(column)
    labels = None if beside is None else [list(map(str, row)) for row in beside.lists()]
    if all(isinstance(item, dict) and {"text", "label"} <= item.keys() for row in rows for item in row):
        labels = [[str(item["label"]) for item in row] for row in rows]
        rows = [[item["text"] for item in row] for row in rows]
    for row, items in enumerate(rows):
        if any(isinstance(item, list | dict | bytes) for item in items):
            raise column.error(row, "is not a list of texts; give one text for each choice")
        if labels is not None and len(labels[row]) != len(items):
            raise column.error(row, f"has {len(items)} choices and {len(labels[row])} labels; give one for each")
    return Choices([list(map(_as_text, row)) for row in rows], labels)


def _as_text(choice: Any) -> str:
    return "" if choice is None else str(choice)
