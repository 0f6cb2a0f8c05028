"""Reading the prompts of the task `generate`, with their references, from a table or from a file's lines."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from steelyard.errors import InputError, option
from steelyard.files import Column, Table, read_table
from steelyard.files.finder import NO_COLUMN, find_column, holds_ids, missing_column, only_one
from steelyard.files.lines import read_lines
from steelyard.files.names import is_usual_name
from steelyard.files.reader import format_of, is_table
from steelyard.files.references import reference_lists
from steelyard.files.sets import File, open_sources
from steelyard.files.source import Source, content_hash
from steelyard.runner.task import Examples, Selection, group_cells
from steelyard.text.conversations import holds_conversations, read_conversations
from steelyard.text.templates import Template, usual_prompt

_TEXT_NAMES = (
    *("text", "question", "query", "problem", "instruction", "input", "context"),
    *("source", "src", "sentence", "article", "document", "dialogue"),
)
_CONVERSATION_NAMES = ("messages", "conversation", "conversations")
_TARGET_NAMES = (
    *("answer", "answers", "answers.text", "summary", "highlights", "translation"),
    *("output", "completion", "response", "ref", "refs", "tgt"),
)


@dataclass(frozen=True)
class PromptReader:
    """Reads a set by the task's options of these names.

    Its table has the columns `text`, `messages` where the prompts are conversations, and `target`, which is a list of
    references for each example.
    """

    template: Template | None
    text: str | int | None
    target: Any
    chat: bool

    def read(self, files: Sequence[File], selection: Selection) -> Examples:
        """Read one set. A file is a table if it shows that it is one, or if an option names a column."""
        sources = open_sources(files, selection.reading.get("encoding"))
        named = [*(self.template.columns if self.template else ()), *self._target_names(), *selection.by]
        named += [] if self.text is None else [self.text]
        if _is_plain_text(sources[0]) and set(named) <= {"text"} and not selection.reading.keys() - {"encoding"}:
            return self._read_lines(sources, selection)
        return self._read_table(read_table(sources, names=named, **selection.reading).head(selection.limit), selection)

    def _read_lines(self, sources: Sequence[Source], selection: Selection) -> Examples:
        """Read a prompt from each line that is not blank."""
        places, texts = [], []
        for source in sources:
            for number, line in enumerate(read_lines(source), 1):
                if line:
                    places.append(f"{source.name}, line {number}")
                    texts.append(line)
        if not texts:
            raise InputError(f"{sources[0].name} has no text; give a file with one prompt a line, or a table")
        examples = self._read_table(read_table(pa.table({"text": texts})).head(selection.limit), selection)
        warnings = [warning for source in sources for warning in source.warnings]
        return replace(examples, sha256=content_hash(sources), columns={}, where=places.__getitem__, warnings=warnings)

    def _read_table(self, table: Table, selection: Selection) -> Examples:
        inputs = self.template.find(table) if self.template else [self._text_column(table)]
        by = selection.find_groups(table)
        cells: dict[str, Any] = {}
        if self.template:
            cells["text"] = self.template.fill(table)
        elif holds_conversations(inputs[0]):
            cells |= self._conversations(inputs[0])
        else:
            cells["text"] = inputs[0].strings()
        targets = self._target_columns(table, [*inputs, *by], needed="target" not in cells)
        if targets:
            cells["target"] = _references(targets)
        if self.target == NO_COLUMN or not any(any(each) for each in cells.get("target", ())):
            targets = []
            cells.pop("target", None)
        cells |= group_cells(by)
        roles = {"text": inputs, "target": targets}
        columns = {role: ",".join(column.name for column in own) for role, own in roles.items() if own}
        return Examples(pa.table(cells), table.sha256, columns, inputs[0].where, warnings=table.warnings)

    def _text_column(self, table: Table) -> Column:
        named = find_column(table, "text", self.text, preferred=_CONVERSATION_NAMES, usual=False)
        return named or usual_prompt(table, _TEXT_NAMES)

    def _conversations(self, column: Column) -> dict[str, Any]:
        """Return the columns of a set of conversations. An assistant's last turn is the reference."""
        rows = read_conversations(column)
        if not self.chat:
            raise InputError(f"{column.table.name}: {column} holds conversations; pass {option('chat', True)}")
        answered = [len(messages) > 1 and messages[-1]["role"] == "assistant" for messages in rows]
        if any(answered) and not all(answered):
            raise column.error(answered.index(False), "does not end with an assistant's turn, as others do; add one")
        prompts = [messages[:-1] for messages in rows] if all(answered) else rows
        texts = ["\n".join(f"{each['role']}: {each['content']}" for each in messages) for messages in prompts]
        references = {"target": [[messages[-1]["content"]] for messages in rows]} if all(answered) else {}
        return {"text": texts, "messages": prompts, **references}

    def _target_names(self) -> list[str | int]:
        if self.target in (None, NO_COLUMN):
            return []
        if isinstance(self.target, str):
            return [name.strip() for name in self.target.split(",")]
        return [self.target] if isinstance(self.target, int) else list(self.target)

    def _target_columns(self, table: Table, taken: list[Column], *, needed: bool) -> list[Column]:
        """Return the columns of references. Where one is `needed`, a spare column may be it under an odd name."""
        if isinstance(self.target, str) and (named := table.find(self.target)):
            return [named]
        if self.target is not None or not needed:
            return [table.column(name, option("target")) for name in self._target_names()]
        spare = [column for column in table.columns if column not in taken]
        usual = list(map(table.find, _TARGET_NAMES))
        found = only_one([each for each in spare if each in usual or is_usual_name(each.header, "target")], "target")
        if found is None and not all(map(holds_ids, spare)):
            raise missing_column(table, "target", "the reference", option("target", NO_COLUMN))
        return [] if found is None else [found]


def _is_plain_text(source: Source) -> bool:
    """Return whether a file is neither JSON nor a table, by its suffix, its format or a header of usual names."""
    if is_table(source) or format_of(source) == "json_rows":
        return False
    first_line = next(iter(source.block_texts()), b"").partition(b"\n")[0].decode()
    return {cell.strip().casefold() for cell in re.split("[\t,;]", first_line)}.isdisjoint(("prompt", *_TEXT_NAMES))


def _references(columns: Sequence[Column]) -> list[list[str]]:
    """Return each example's references: one from each column, or a column's list. Blank ones do not count.

    They lose the white space around them, as the predictions do.
    """
    lists = list(map(reference_lists, columns))
    by_column = [
        own or [[text] for text in column.strings(missing="").to_pylist()]
        for own, column in zip(lists, columns, strict=True)
    ]
    references = [
        [text.strip() for cell in row for text in cell if text.strip()] for row in zip(*by_column, strict=True)
    ]
    if lists == [None] and any(references):
        columns[0].strings()  # It refuses a missing value, which is not the same as an empty text.
    return [row or [""] for row in references]
