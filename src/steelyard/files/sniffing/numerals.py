"""Numbers as spreadsheets show them: decimal commas, marks between thousands, percentages and amounts of money."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from steelyard.errors import option
from steelyard.files.cells import Cells, refuse

_MONEY = "[A-Za-z]{0,2}[$€£¥₹₩₽₺₪₫฿₱₴₦]"
_GAP = "[ \xa0\u202f\u2009]*"
_DIGITS = r"[.,]?\d[\d.,\xa0\u202f]*+(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"[-+]?{_DIGITS}(?:{_GAP}(?:%|{_MONEY}))?|[-+(]?{_MONEY}{_GAP}[-+(]?{_DIGITS}\)?")
_DECIMAL_COMMA = re.compile(rf"-?(?:0,\d+|[\d.]+,(?:\d\d?|\d{{4,}})){_GAP}(?:%|{_MONEY})?")
_WHOLE = re.compile(r"0|[-+]?[1-9]\d{0,2}(\.\d{3})*")
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[{1}]\d*)?$"
_SPACES = " \xa0\u202f\u2009'"


@dataclass(frozen=True)
class Notation:
    """What is known of how a file writes numbers.

    Attributes:
        mark: the decimal mark, if the user gave it.
        semicolons: whether they separate its cells, as they do where the mark is a comma.
        thousands: whether some column has both whole numbers such as 987 and others such as 1.234, and no more kinds.
        commas: whether some cell has a comma that can only be a decimal one.
    """

    mark: str | None = None
    semicolons: bool = False
    commas: bool = False
    thousands: bool = False

    @property
    def points_may_group(self) -> bool:
        """Whether `1.234` may be over a thousand, so that it must not be cast as it stands."""
        return self.mark == "," or (self.mark is None and (self.commas or (self.semicolons and self.thousands)))


def is_number(cell: str) -> bool:
    """Return whether a cell looks like a number, in any of these spellings."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def has_decimal_comma(cells: Iterable[str]) -> bool:
    """Return whether any cell is a number whose comma cannot separate thousands."""
    return any("," in cell and len(cell) < 50 and _DECIMAL_COMMA.fullmatch(cell.strip()) for cell in cells)


def may_have_thousands(cells: Iterable[str]) -> bool:
    """Return whether a column mixes numbers like 987 and 1.234, as no writer of three decimals would."""
    found = [_WHOLE.fullmatch(cell.strip()) for cell in cells if cell.strip()]
    return all(found) and len({match[1] is None for match in found if match}) == 2


def _matching(text: Cells, pattern: str) -> Cells:
    return pc.match_substring_regex(text, pattern)


def _any(flags: Cells) -> bool:
    return bool(pc.any(flags).as_py())


def _without_unit(text: Cells) -> tuple[Cells, str, Cells]:
    """Return the cells without their percent or currency sign, that sign, and which cells had it."""
    marked = _matching(text, f"%|{_MONEY}")
    if not _any(marked):
        return text, "", marked
    units = pc.struct_field(pc.extract_regex(text, f"(?P<unit>%|{_MONEY})"), "unit")
    unit = units[pc.index(marked, True).as_py()].as_py()
    refuse(pc.not_equal(units, unit).fill_null(False), f"is not in {unit}, as a cell above is; give all in one unit")
    at_an_end = rf"^([-+(]?){_MONEY}{_GAP}|{_GAP}(?:%|{_MONEY})(\)?)$"
    bare = pc.replace_substring_regex(text, at_an_end, r"\1\2", max_replacements=1)
    bare = pc.replace_substring_regex(pc.replace_substring_regex(bare, "^- +", "-"), "^-$", "0")  # as accountants write
    return pc.if_else(marked, bare, text), unit, marked


def _without_brackets(text: Cells, unit: str) -> Cells:
    """Turn an accountant's `(5)` into `-5`. A column of nothing but brackets more likely holds tuples."""
    bracketed = pc.starts_with(text, "(")
    if not _any(bracketed) or (not unit and pc.all(bracketed).as_py()):
        return text
    return pc.replace_substring_regex(text, r"^\((.*\d)\)$", r"-\1")


def _unclear(mark: str) -> str:
    remedy = f"pass {option('decimal', 'comma')} or {option('decimal', 'point')}"
    return f"may have a decimal {mark} or a {mark} between thousands; {remedy}"


def _decimal_mark(text: Cells, notation: Notation, unit: str) -> str:
    """Return a column's decimal mark, or refuse if neither its cells nor the rest of the file show it."""
    if _any(has_comma := pc.match_substring(text, ",")):
        if _any(pc.and_not(has_comma, _matching(text, _GROUPED.format(",", ".")))):  # It is a decimal comma.
            commas, points = (pc.sum(_matching(text, rf"^[-+]?\d*[{sign}]\d")).as_py() for sign in ",.")
            return "," if commas >= points or _any(_matching(text, r"\.\d{3},")) else "."
        if notation.semicolons:
            return ","
        if unit not in ("$", "£") and not _any(_matching(text, r"\.|,.*,")):
            refuse(has_comma, _unclear("comma"))
    elif notation.commas or notation.semicolons or unit == "€":
        has_point = pc.match_substring(text, ".")
        if _any(pc.and_not(has_point, _matching(text, _GROUPED.format(".", ",")))):
            return "."
        signs = notation.semicolons + notation.commas + (unit == "€")
        if signs > 1 or _any(_matching(text, r"\..*\.")):
            return ","
        if not notation.semicolons or not pc.all(has_point).as_py():  # Any program can be told to write semicolons.
            refuse(has_point, _unclear("point"))
    return "."


def normalize_numbers(text: Cells, notation: Notation) -> Cells:
    """Return the cells as plain numerals. `12,5 %` becomes `12.5e-2`, so that it is rounded only once."""
    text = pc.utf8_trim_whitespace(text)
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(text, "\u2212", "-")
    text, unit, marked = _without_unit(text)
    text = _without_brackets(text, unit)
    mark = notation.mark or _decimal_mark(text, notation, unit)
    between = ("." if mark == "," else ",") + _SPACES
    if _any(grouped := _matching(text, _GROUPED.format(between, mark))):
        text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{between}]", ""), text)
    if mark == ",":
        refuse(pc.match_substring(text, "."), "has a decimal point where this column has decimal commas; use only one")
        text = pc.replace_substring(text, ",", ".")
    if unit != "%":
        return text
    above_one = _matching(text, r"^[-+]?(?:[2-9]|[1-9]\d|1\.0*[1-9])")
    refuse(pc.and_not(above_one, marked), "has no % sign, as others here have; add it, or write the fraction")
    hundredths = pc.binary_join_element_wise(text, pa.scalar("-2", text.type), pa.scalar("e", text.type))
    return pc.if_else(marked, hundredths, text)
