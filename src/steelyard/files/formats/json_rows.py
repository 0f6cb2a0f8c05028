"""JSON Lines and JSON. Keys of nested objects become columns named `outer.inner`."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import json as arrow_json

from steelyard.errors import InputError
from steelyard.files import limits
from steelyard.files.cells import Cells
from steelyard.files.names import is_usual_name
from steelyard.files.part import LazyPart, Part, ReadOptions
from steelyard.files.source import Source

_SCHEMA_ROWS = 100


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {repeated!r} comes twice in one object; keep one")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, strict=False)


def _decode(text: str, name: str, line: int | None = None) -> Any:
    where = name if line is None else f"{name}, line {line}"
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise limits.too_deep(where) from None
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 20, 0) : error.pos + 20].strip()
        raise InputError(
            f"{name}, line {line or error.lineno}, column {error.colno}: not valid JSON near {near!r} ({error.msg}); "
            "correct it, or if the file was cut short, write it again"
        ) from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    if text.count("[") + text.count("{") > limits.NESTING:
        level = [value]
        for _ in range(limits.NESTING):
            inner = (
                item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
            )
            level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if level:
            raise limits.too_deep(where)
    return value


def _numbered(source: Source) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(source.lines(), 1) if line.strip())


def read(source: Source, options: ReadOptions) -> Part:
    """Return the table in a file of one JSON value a line, or of one JSON value in all."""
    if source.suffix not in (".jsonl", ".ndjson") and not _has_lines(source):
        return _from_document(source, _decode(str(source.text, "utf-8"), source.name))
    try:
        return _from_lines(source)
    except InputError as error:
        try:  # one indented document under the wrong suffix
            return _from_document(source, _decode(str(source.text, "utf-8"), source.name))
        except InputError:
            raise error from None


def _has_lines(source: Source) -> bool:
    """Return whether the first line is a whole value, and more follows it."""
    text = source.text
    if len(text) > limits.LINE_BYTES and not re.search(b"\n", text[: limits.LINE_BYTES]):
        return False  # a document may be one line of any length
    lines = list(islice(_numbered(source), 2))
    try:
        return len(lines) == 2 and _decode(lines[0][1], source.name) is not None
    except InputError:
        return False


def _from_lines(source: Source) -> Part:
    def place(row: int) -> str:
        return f"line {next(islice(_numbered(source), row, None))[0]}"

    values = (_decode(line, source.name, number) for number, line in _numbered(source))
    first = list(islice(values, _SCHEMA_ROWS))
    if len(first) == _SCHEMA_ROWS and (table := _parse_alike(source, first)) is not None:
        return LazyPart(source, table.column_names, table.column, place)
    return _from_rows(source, [*first, *values], place)


def _parse_alike(source: Source, first: list[Any]) -> Cells | None:
    """Return Arrow's reading of lines that all have the keys and types of the first ones, or None if they do not."""
    try:
        if not all(isinstance(row, dict) for row in first):
            return None
        schema = pa.schema(pa.array(first).type)
        lines = sum(block.count(b"\n") for block in source.block_texts())
        if len(str(schema.types)) * lines > 20 * len(source.text):
            return None  # most keys are absent from most lines, and Arrow would hold a null for each
        options = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
        longest = max(end - start for start, end in source.blocks())
        table = arrow_json.read_json(
            pa.BufferReader(source.text), arrow_json.ReadOptions(block_size=longest + 1), parse_options=options
        )
        table.validate(full=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return None
    if all(column.null_count for column in table.columns):
        return None  # pyarrow 26 reads the line `null` as a row of nulls
    while any(pa.types.is_struct(column.type) for column in table.schema):
        table = table.flatten()
    return table


def _from_document(source: Source, document: Any) -> Part:
    def place(row: int) -> str:
        return f"item {row + 1}"

    if isinstance(document, list):
        return _from_rows(source, document, place)
    if not isinstance(document, dict) or not document:
        raise InputError(f"{source.name}: this JSON holds no table; give a list of objects, or an object of lists")
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if {"columns", "data"} <= lists.keys() and all(isinstance(row, list) for row in lists["data"]):  # pandas' "split"
        return _from_rows(source, lists["data"], place, names=list(map(str, lists["columns"])))
    tables = [key for key, rows in lists.items() if rows and all(isinstance(row, dict) for row in rows)]
    if len(tables) > 1:
        raise InputError(f"{source.name}: there is a table under each of {tables}; save the one to score by itself")
    if tables:
        return _from_rows(source, lists[tables[0]], place)
    scalars = [key for key, value in document.items() if not isinstance(value, list | dict)]
    if all(any(is_usual_name(key, role) for key in scalars) for role in ("target", "preds")):  # JSON Lines of one row
        return _from_rows(source, [document], place)
    if lists:
        return _from_columns(source, {key: _cells_of(value) for key, value in lists.items()}, place)
    values = list(document.values())
    if all(isinstance(value, dict) and all(map(str.isdigit, value)) for value in values):  # pandas' default
        keys = list(dict.fromkeys(key for value in values for key in value))
        names = list(map(_text, document))
        return LazyPart(source, names, lambda at: _cells_of([values[at].get(key) for key in keys]), place)
    if all(isinstance(value, dict) for value in values):
        return _from_rows(source, [{"id": key, **value} for key, value in document.items()], place)
    return _from_columns(source, {"id": _cells_of(list(document)), "prediction": _cells_of(values)}, place)


def _from_columns(source: Source, columns: dict[str, Cells], place: Callable[[int], str]) -> Part:
    """Return a table of named arrays. They may differ in length, as long as those that are used do not."""
    return LazyPart(source, [_text(name) for name in columns], list(columns.values()).__getitem__, place)


def _from_rows(
    source: Source, rows: list[Any], place: Callable[[int], str], names: Sequence[str] | None = None
) -> Part:
    if not rows:
        raise InputError(f"{source.name} has no rows; give a list with one item an example")
    if not any(isinstance(row, dict) for row in rows):
        if names is None:
            return LazyPart(source, [""], lambda _: _cells_of(rows), place)
        if any(len(row) != len(names) for row in rows):
            raise InputError(f"{source.name}: give each row of 'data' one value for each of 'columns'")
        return LazyPart(source, list(map(_text, names)), lambda at: _cells_of([row[at] for row in rows]), place)
    keys: dict[str, None] = {}
    for at, row in enumerate(rows):
        if not isinstance(row, dict):
            raise InputError(
                f"{source.name}, {place(at)}: {json.dumps(row)[:60]} is not an object, as the others are; correct it"
            )
        rows[at] = _flat(row)
        keys.update(dict.fromkeys(rows[at]))
        limits.check_columns(len(keys), source.name)
    found = list(keys)
    return LazyPart(source, list(map(_text, found)), lambda at: _cells_of([row.get(found[at]) for row in rows]), place)


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    if dict not in map(type, row.values()):
        return row
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat |= {name: item for inner, item in _flat(value).items() if (name := f"{key[:200]}.{inner}") not in row}
        else:
            flat[key] = value
    return flat


def _text(value: Any) -> str:
    """Return a value as text that Arrow accepts: half of a surrogate pair is spelled out."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def _cells_of(values: list[Any]) -> Cells:
    """Return values as one Arrow array: of their own type if they share one, else as text, with NaN as null."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1 and dict not in kinds:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
    return pa.array([None if value is None or value != value else _text(value) for value in values], pa.large_string())
