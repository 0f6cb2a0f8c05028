"""CoNLL columns: one token a line, tags to its right, and a blank line between sentences."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from steelyard.errors import InputError
from steelyard.files import limits
from steelyard.files.names import HEADER_WORDS, name_key
from steelyard.files.reader import format_of
from steelyard.files.sets import Paths, open_sources
from steelyard.files.source import Source, content_hash
from steelyard.metrics.spans.statistics import is_tag, is_tag_in_either_order

_GAP = re.compile(r"[ \t]+")
_BOUNDARIES = ("-DOCSTART-", "-X-")
_SUFFIXES = (".conll", ".iob", ".iob2", ".bio", ".bioes", ".bmes")


class Sentences:
    """Sentences in file order. Every token has `width` columns, of which the first is the word."""

    def __init__(self, sources: list[Source]) -> None:
        self.width = 0
        self._sources = sources
        self._rows: list[list[list[str]]] = []  # by sentence, token and column
        self._starts: list[tuple[str, int]] = []  # the file and line of each sentence
        for source in sources:
            self._add(source)
        if not self._rows:
            raise InputError(f"{self.name} has no sentences; give one token a line, with its tags to the right")

    def _add(self, source: Source) -> None:
        is_open = False
        shared: dict[str, str] = {}  # tags and words repeat, so one copy of each saves most of the memory
        for number, line in enumerate(source.lines(), 1):
            cells = _cells(line)
            if not cells or cells[0] in _BOUNDARIES:
                is_open = False
                continue
            if not is_open and _is_comment(line, cells) and not self._continues_numbered_tags(line, cells):
                continue
            limits.check_columns(len(cells), source.name)
            if "\t" in line and len(cells) != self.width:
                tabbed = [cell.strip(" ") for cell in line.rstrip(" \t\r\n").split("\t")]
                if len(tabbed) == self.width or (not self.width and all(tabbed) and " " not in tabbed[-1]):
                    cells = tabbed
            self.width = self.width or len(cells)
            if len(cells) != self.width:
                raise InputError(
                    f"{source.name}, line {number}: {line.strip()[:80]!r} has {len(cells)} columns where the lines "
                    f"above have {self.width}; each token needs the same columns"
                )
            if not is_open:
                self._rows.append([])
                self._starts.append((source.name, number))
                is_open = True
            self._rows[-1].append(list(map(shared.setdefault, cells, cells)))

    def _continues_numbered_tags(self, line: str, cells: list[str]) -> bool:
        """Return whether a line that opens with # is a token, in a file whose tags are numbers."""
        numbered = bool(self._rows) and self._rows[-1][-1][-1].isdecimal()
        return numbered and len(cells) == self.width and cells[-1].isdecimal() and "=" not in line

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def name(self) -> str:
        """The first file, for messages."""
        return self._sources[0].name

    @property
    def warnings(self) -> list[str]:
        """What was assumed in reading."""
        return [warning for source in self._sources for warning in source.warnings]

    @cached_property
    def sha256(self) -> str:
        """The hash of the files' content."""
        return content_hash(self._sources)

    @property
    def words(self) -> list[list[str]]:
        """The first column of each sentence."""
        return self.column(1)

    def _index(self, number: int) -> int:
        if not 1 <= abs(number) <= self.width:
            raise InputError(f"{self.name} has no column {number}; give one from 1 to {self.width}")
        return number - 1 if number > 0 else self.width + number

    def column(self, number: int) -> list[list[str]]:
        """Return one column of each sentence, by its number from 1, or from -1 for the last."""
        index = self._index(number)
        return [[token[index] for token in sentence] for sentence in self._rows]

    def tags(self, number: int = -1) -> list[list[str]]:
        """Return a column of tags, such as O or B-PER, and refuse any other cell."""
        column = self.column(number)
        if bad := {tag for tag in {tag for tags in column for tag in tags} if not is_tag_in_either_order(tag)}:
            at, token = next((at, i) for at, tags in enumerate(column) for i, tag in enumerate(tags) if tag in bad)
            raise InputError(
                f"{self.where(at, token)}, column {self._index(number) + 1}: {column[at][token][:60]!r} is not a tag "
                "such as O, B-PER or I-PER; correct it, or name another column"
            )
        return column

    def where(self, sentence: int, token: int = 0) -> str:
        """Return the file and line of a token, both counted from 0."""
        name, line = self._starts[sentence]
        return f"{name}, line {line + token}"


def _cells(line: str) -> list[str]:
    """Split a line at spaces and tabs. A no-break space may be a token."""
    line = line.strip(" \t\r\n")
    return _GAP.split(line, limits.COLUMNS) if line else []


def _is_comment(line: str, cells: list[str]) -> bool:
    return line.startswith("# ") and not is_tag_in_either_order(cells[-1])


def looks_like_conll(source: Source, names: Iterable[str] = (), *, expected: bool = False) -> bool:
    """Return whether a file is CoNLL columns rather than a table.

    Its suffix decides, or a header with two names that are usual or among `names`. Any other plain text is CoNLL if
    that is `expected`, and otherwise if its lines end in tags.
    """
    if source.suffix in _SUFFIXES:
        return True
    if source.suffix == ".csv" or format_of(source) != "delimited":
        return False
    lines = [(line, _cells(line)) for line in islice(source.lines(), 2000)]
    rows = [cells for line, cells in lines if cells and cells[0] not in _BOUNDARIES and not _is_comment(line, cells)]
    if not rows:
        return expected
    if is_tag(rows[0][-1]):
        return expected or _end_in_tags(rows)
    known = HEADER_WORDS | {name_key(name) for name in names if not name.isdecimal()}
    return expected and len(known & {name_key(cell.strip('"')) for cell in rows[0]}) < 2


def _end_in_tags(rows: list[list[str]]) -> bool:
    """Return whether most rows are of one width and end in a tag. Grades, sizes and blood groups are not tags."""
    tags = [cells[-1] for cells in rows if is_tag(cells[-1])]
    if min(len(tags), max(Counter(map(len, rows)).values())) < 0.6 * len(rows):
        return False
    if any(len(tag) > 2 for tag in tags):
        return True
    if len(tags) < len(rows):
        return False
    if {"B", "E"} <= set(tags) <= set("BMES"):  # Word segmentation, if nearly all tags form whole words.
        return len(re.sub("BM*E|S", "", "".join(tags))) <= 0.2 * len(tags)
    return "O" in tags and set(tags) <= set("BIO")


def read_conll(paths: Paths, *, encoding: str | None = None) -> Sentences:
    """Read one file of CoNLL columns, or several as one set.

    Columns are separated by spaces or tabs; where there are tabs, a word may hold spaces. `-DOCSTART-` and conlleval's
    `-X-` lines end a sentence, and are not tokens. Nor are `# ` comments above a sentence.
    """
    return Sentences(open_sources(paths, encoding))
