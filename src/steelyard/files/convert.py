"""Cells to text, numbers and lists. Arrow converts whole columns; Python looks for the bad cell when that fails."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from steelyard.files.part import BadCellError, Cells, chunks, is_list, is_text

_GROUPED = r"^[-+]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[{1}]\d*)?$"
_SPACES = " \xa0\u202f\u2009'"
_QUOTED = re.compile(r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?""", re.DOTALL)


@dataclass(frozen=True)
class Decimal:
    """The decimal mark, if the user gave it. Files with semicolons come from where it is a comma."""

    mark: str | None = None
    likely_comma: bool = False


def refuse(bad: Cells, problem: str) -> None:
    """Raise for the first cell that is marked bad, if any is."""
    if pc.any(bad).as_py():
        raise BadCellError(pc.index(bad, True).as_py(), problem)


def _cast(cells: Cells, to: Cells, problem: str) -> Cells:
    """Cast, or find by halving the first cell that will not."""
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
    """Cells as strings."""
    if missing is None and cells.null_count:
        refuse(cells.is_null(), "is not allowed here")
    text = _cast(cells, pa.large_string(), "is not text")
    return text.fill_null(missing) if text.null_count else text


def _as_integers(text: Cells) -> Cells | None:
    """Whole numbers, if nothing is lost by that: `007` is not 7, but `7.0` is."""
    if not pc.all(pc.match_substring_regex(text[:100], r"^-?\d+(\.0+)?$"), min_count=0).as_py():
        return None
    for pattern in (None, r"\.0+$"):
        whole = text if pattern is None else pc.replace_substring_regex(text, pattern, "")
        with suppress(pa.ArrowInvalid):
            numbers = whole.cast(pa.int64())
            return numbers if numbers.cast(text.type).equals(whole) else None
    return None


def to_keys(cells: Cells) -> Cells:
    """Cells as typed but for outer spaces: whole numbers if all of them are, else text. An empty one is null."""
    if cells.type == pa.int64() and not cells.null_count:
        return cells
    text = cells if is_text(cells) and not cells.null_count else to_text(cells, missing="")
    if (numbers := _as_integers(text)) is None:
        text = pc.utf8_trim_whitespace(text)
        numbers = _as_integers(text)
    return pc.if_else(pc.equal(text, ""), None, text) if numbers is None else numbers


def _with_points(text: Cells, decimal: Decimal) -> Cells:
    """Numbers in any country's spelling, respelled with a decimal point and no groups of thousands."""
    text = pc.utf8_trim_whitespace(text)
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(text, "\u2212", "-")

    def matching(pattern: str) -> Cells:
        return pc.match_substring_regex(text, pattern)

    mark = decimal.mark
    if mark is None and pc.any(has_comma := pc.match_substring(text, ",")).as_py():
        groups = matching(_GROUPED.format(",", "."))
        if pc.any(pc.and_not(has_comma, groups)).as_py():  # some comma cannot part thousands
            commas, points = (pc.sum(matching(rf"^[-+]?\d*[{sign}]\d")).as_py() for sign in ",.")
            mark = "," if commas >= points or pc.any(matching(r"\.\d{3},")).as_py() else "."
        elif pc.any(matching(r"\.|,.*,")).as_py() and not decimal.likely_comma:
            mark = "."
        elif decimal.likely_comma:
            mark = ","
        else:
            refuse(has_comma, "may have a decimal comma or a comma between thousands; pass --decimal comma or point")
    mark, other = (",", ".") if mark == "," else (".", ",")
    grouped = matching(_GROUPED.format(other + _SPACES, mark))
    if pc.any(grouped).as_py():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{other}{_SPACES}]", ""), text)
    if mark == ".":
        return text
    refuse(pc.match_substring(text, "."), "has a decimal point where this column has decimal commas; use one of them")
    return pc.replace_substring(text, ",", ".")


def to_numbers(cells: Cells, decimal: Decimal, infinite: bool) -> NDArray[np.float64]:
    """Cells as float64, each rounded once from its digits."""
    if cells.null_count:
        refuse(cells.is_null(), "is not a number")
    if pa.types.is_dictionary(cells.type) or pa.types.is_decimal(cells.type):
        cells = to_text(cells)
    if is_text(cells):
        try:
            cells = (_with_points(cells, decimal) if decimal.mark == "," else cells).cast(pa.float64())
        except pa.ArrowInvalid:
            cells = _with_points(cells, decimal)
    numbers = np.concatenate([chunk.to_numpy() for chunk in chunks(_cast(cells, pa.float64(), "is not a number"))])
    good = ~np.isnan(numbers) if infinite else np.isfinite(numbers)
    if not good.all():
        raise BadCellError(int(good.argmin()), "is not a number" if infinite else "is not a finite number")
    return numbers


def _within(lengths: NDArray[Any], convert: Callable[[], NDArray[np.float64]]) -> NDArray[np.float64]:
    """Convert the items of lists, and blame a bad item on the row that holds it."""
    try:
        return convert()
    except BadCellError as bad:
        row = int(np.searchsorted(np.cumsum(lengths), bad.row, side="right"))
        raise BadCellError(row, f"holds a value that {bad.problem.removeprefix('holds a value that ')}") from None


def to_vectors(cells: Cells, infinite: bool) -> NDArray[np.float64]:
    """Lists of numbers, all of one length, as an array. In text they may be parted by commas, semicolons or spaces."""
    if not is_list(cells):
        inner = pc.utf8_trim(to_text(cells), "[]() \t\r\n")
        cells = pc.ascii_split_whitespace(pc.replace_substring(pc.replace_substring(inner, ",", " "), ";", " "))
    refuse(cells.is_null(), "is not a list of numbers")
    lengths = np.asarray(pc.list_value_length(cells))
    if not lengths[0]:
        raise BadCellError(0, "holds no numbers")
    if (other := np.flatnonzero(lengths != lengths[0])).size:
        raise BadCellError(int(other[0]), f"has {lengths[other[0]]} values where the first row has {lengths[0]}")
    items = pc.list_flatten(cells)
    flat = _within(
        lengths, lambda: to_vectors(items, infinite) if is_list(items) else to_numbers(items, Decimal(), infinite)
    )
    return flat.reshape(len(lengths), lengths[0], *flat.shape[1:])


def _parse_list(text: str) -> list[Any]:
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
    """Each cell as a Python list."""
    refuse(cells.is_null(), "is not a list")
    if is_list(cells):
        return list(cells.to_pylist())
    rows = to_text(cells).to_pylist()
    for at, text in enumerate(rows):
        try:
            rows[at] = _parse_list(text)
        except (ValueError, SyntaxError):
            raise BadCellError(at, "is not a flat list of numbers or of words") from None
    return list(rows)
