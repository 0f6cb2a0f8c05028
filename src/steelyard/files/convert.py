"""Converting cells to text, numbers and lists. Arrow converts whole columns, and Python finds a bad cell."""

from __future__ import annotations

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from steelyard.files.cells import BadCellError, Cells, chunks, is_list, is_text, refuse
from steelyard.files.sniffing.numerals import Notation, normalize_numbers
from steelyard.record.columns import from_column, to_column

_QUOTED = re.compile(r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?""", re.DOTALL)


def _cast(cells: Cells, to: Cells, problem: str) -> Cells:
    """Cast the cells. If that fails, find the first bad one by bisection."""
    try:
        return cells.cast(to, safe=is_text(cells) or not pa.types.is_floating(to))
    except pa.ArrowNotImplementedError:
        raise BadCellError(0, problem) from None
    except pa.ArrowInvalid:
        low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            cells[low:middle].cast(to)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    raise BadCellError(low, problem)


def to_text(cells: Cells, missing: str | None = None) -> Cells:
    """Return cells as strings."""
    if missing is None and cells.null_count:
        refuse(cells.is_null(), "is not allowed here")
    text = _cast(cells, pa.large_string(), "is not text")
    return text.fill_null(missing) if text.null_count else text


def _as_integers(text: Cells) -> Cells | None:
    """Return the cells as whole numbers, if nothing is lost by that: `007` is not 7, but `7.0` is."""
    if not pc.all(pc.match_substring_regex(text[:100], r"^-?\d+(\.0+)?$"), min_count=0).as_py():
        return None
    for pattern in (None, r"\.0+$"):
        whole = text if pattern is None else pc.replace_substring_regex(text, pattern, "")
        with suppress(pa.ArrowInvalid):
            numbers = whole.cast(pa.int64())
            # Only what starts with a zero or a sign can be spelled in another way, and that sorts before "1".
            one = to_column(np.ones(1, np.int64)).cast(text.type)[0]  # pa.scalar would import pandas.
            odd = whole.filter(pc.less(whole, one))
            return numbers if odd.cast(pa.int64()).cast(text.type).equals(odd) else None
    return None


def to_keys(cells: Cells) -> Cells:
    """Return cells without outer spaces, as whole numbers if all of them are and else as text. An empty one is null."""
    if cells.type == pa.int64() and not cells.null_count:
        return cells
    text = cells if is_text(cells) and not cells.null_count else to_text(cells, missing="")
    if (numbers := _as_integers(text)) is None:
        text = pc.utf8_trim_whitespace(text)
        numbers = _as_integers(text)
    return pc.if_else(pc.equal(text, ""), None, text) if numbers is None else numbers


def to_numbers(cells: Cells, notation: Notation, infinite: bool) -> NDArray[np.float64]:
    """Return cells as float64, each rounded once from its digits."""
    if not len(cells):
        return np.zeros(0)
    if cells.null_count:
        refuse(cells.is_null(), "is not a number")
    if pa.types.is_dictionary(cells.type) or pa.types.is_decimal(cells.type):
        cells = to_text(cells)
    if is_text(cells):
        try:
            cells = (normalize_numbers(cells, notation) if notation.points_may_group else cells).cast(pa.float64())
        except pa.ArrowInvalid:
            cells = normalize_numbers(cells, notation)
    numbers = np.concatenate([from_column(chunk)[0] for chunk in chunks(_cast(cells, pa.float64(), "is not a number"))])
    good = ~np.isnan(numbers) if infinite else np.isfinite(numbers)
    if not good.all():
        raise BadCellError(int(good.argmin()), "is not a number" if infinite else "is not a finite number")
    return numbers


def to_vectors(cells: Cells, infinite: bool) -> NDArray[np.float64]:
    """Return lists of equally many numbers as an array. In text, commas, semicolons or spaces separate them."""
    if not is_list(cells):
        inner = pc.utf8_trim(to_text(cells), "[]() \t\r\n")
        # Where semicolons or spaces separate the numbers, a comma between two digits is a decimal one.
        parted = pc.match_substring_regex(inner, r"^-?\d+(,\d+)?([eE][-+]?\d+)?([; ]+-?\d+(,\d+)?([eE][-+]?\d+)?)+$")
        if pc.all(parted).as_py():
            inner = pc.replace_substring_regex(inner, r"(\d),(\d)", r"\1.\2")
        cells = pc.ascii_split_whitespace(pc.replace_substring(pc.replace_substring(inner, ",", " "), ";", " "))
    refuse(cells.is_null(), "is not a list of numbers")
    lengths = np.asarray(pc.list_value_length(cells))
    if not lengths[0]:
        raise BadCellError(0, "holds no numbers")
    if (other := np.flatnonzero(lengths != lengths[0])).size:
        raise BadCellError(int(other[0]), f"has {lengths[other[0]]} values where the first row has {lengths[0]}")
    items = pc.list_flatten(cells)
    try:
        flat = to_vectors(items, infinite) if is_list(items) else to_numbers(items, Notation(), infinite)
    except BadCellError as bad:  # A bad item is reported at the row that holds it.
        problem = f"holds a value that {bad.problem.removeprefix('holds a value that ')}"
        raise BadCellError(bad.row // int(lengths[0]), problem) from None
    return flat.reshape(len(lengths), lengths[0], *flat.shape[1:])


def parse_list(text: str) -> list[Any]:
    """Return the flat list that a cell spells, or raise `ValueError` or `SyntaxError`."""
    text = text.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return text.split()
    bare = _QUOTED.sub("", text)
    if bare.count("[") > 1 or "{" in bare:
        raise ValueError("nested")
    try:
        return list(json.loads(text))
    except ValueError:
        pass
    if bare == text:
        return text[1:-1].replace(",", " ").split()
    if bare.strip("[], \r\n"):
        raise ValueError("mixed")
    with warnings.catch_warnings(action="ignore"):  # about unknown escapes
        return [ast.literal_eval(item) for item in _QUOTED.findall(text)]  # Python's or NumPy's way to print strings


def to_lists(cells: Cells) -> list[list[Any]]:
    """Return each cell as a Python list."""
    refuse(cells.is_null(), "is not a list")
    if is_list(cells):
        return list(cells.to_pylist())
    rows = to_text(cells).to_pylist()
    for at, text in enumerate(rows):
        try:
            rows[at] = parse_list(text)
        except (ValueError, SyntaxError):
            raise BadCellError(at, "is not a flat list of numbers or of words") from None
    return list(rows)
