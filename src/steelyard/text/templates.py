"""Prompt templates: text with `{column}` in it, which each row of a table fills."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from steelyard.errors import InputError, option
from steelyard.files import Column, Table
from steelyard.files.finder import missing_column
from steelyard.files.names import name_key

_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
_LINE_BREAK = re.compile(r"\\(\\?)n")
_PASSAGE_NAME = re.compile(r".*(context|passage|paragraph|premise|article|story)")


def usual_prompt(table: Table, names: Sequence[str]) -> Column:
    """Return the column that is the whole prompt: `prompt`, the only one, or the only one with any of these names.

    A question is not the whole prompt if a passage stands beside it.
    """
    if column := table.find("prompt"):
        return column
    usual = table.columns if len(table.names) == 1 else list(dict.fromkeys(filter(None, map(table.find, names))))
    passages = [each for each in table.columns if _PASSAGE_NAME.fullmatch(name_key(each.header))]
    if not usual or len({*usual, *passages}) > 1:
        template = f"{option('prompt')} with a template such as 'Question: {{question}}'"
        raise missing_column(table, "text", "the prompt", template)
    return usual[0]


def with_line_breaks(text: str) -> str:
    r"""Return a text with a line break for each `\n`, which is how one is typed in a shell. `\\n` keeps the `\n`."""
    return _LINE_BREAK.sub(lambda found: r"\n" if found[1] else "\n", text)


@dataclass(frozen=True)
class Template:
    """A prompt with a place for some cells of each row.

    Attributes:
        fields: the column that fills each place, by its name or its number from 1.
        literals: the texts before, between and after the places.
    """

    fields: tuple[str, ...]
    literals: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        r"""Return the template that a text spells. `{{` and `}}` are braces, and so is any that encloses no name.

        >>> Template.parse(r"Q: {question}\nA: {{")
        Template(fields=('question',), literals=('Q: ', '\nA: {'))
        """
        fields, literals, start = [], [""], 0
        for found in _FIELD.finditer(text):
            literals[-1] += text[start : found.start()]
            start = found.end()
            if found[1] is None:
                literals[-1] += found[0][0]
            else:
                fields.append(found[1].strip())
                literals.append("")
        literals[-1] += text[start:]
        if not fields:
            raise InputError(
                f"{option('prompt', text)} names no column, so every row would get the same prompt; "
                "put a column's name in braces, as in 'Question: {question}'"
            )
        return cls(tuple(fields), tuple(map(with_line_breaks, literals)))

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it names, each once."""
        return tuple(dict.fromkeys(self.fields))

    def find(self, table: Table) -> list[Column]:
        """Return the table's column for each of `columns`. One that it lacks is an error that lists those it has."""
        try:
            return [table.column(name, option("prompt")) for name in self.columns]
        except InputError as error:
            raise InputError(f"{error} (a brace that is part of the text is written twice: {{{{ and }}}})") from None

    def fill(self, table: Table) -> list[str]:
        """Return each row's prompt. Cells go in as they are typed, and a missing value is an error."""
        cells = dict(zip(self.columns, (column.texts() for column in self.find(table)), strict=True))
        rows = zip(*(cells[name] for name in self.fields), strict=True)
        return [self.literals[0] + "".join(map(str.__add__, row, self.literals[1:])) for row in rows]
