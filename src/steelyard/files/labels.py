"""Cells as class labels: small integer codes and the names they stand for."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from steelyard.files import limits
from steelyard.files.cells import SHEET_ERROR, BadCellError, Cells, chunks, refuse
from steelyard.files.convert import to_text
from steelyard.record.columns import from_column

_TOO_MANY = "starts a column with more than the limit of {:,} classes; if they are values, score them as numbers"
_NOTHING = re.compile(f"(?:{SHEET_ERROR})?")
_BLOCK = 1 << 15
_NUMBER = re.compile(r"[-+]?(?:\d{1,40}(?:[.,]\d{0,40})?|\.\d{1,40})(?:e[-+]?\d\d?)?", re.ASCII)


def label_key(label: object) -> str:
    """Return what spellings of one label have in common: no outer spaces, no case, and a number in its shortest form.

    Single letters keep their case, since `a` and `A` are different classes where classes are letters.

    >>> [label_key(label) for label in (" Positive", "1.0", 1, "A")]
    ['positive', '1', '1', 'A']
    """
    text = unicodedata.normalize("NFKC", str(label)).strip()
    key = text.casefold() if len(text) > 1 else text
    if not _NUMBER.fullmatch(key):
        return key
    digits = f"{Decimal(key.replace(',', '.')):f}"
    digits = digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def is_numeral(key: str) -> bool:
    """Return whether a label's key is a number."""
    return re.fullmatch(r"-?\d+(?:\.\d+)?", key, re.ASCII) is not None


@dataclass(frozen=True)
class Labels:
    """Row `i` has the label `names[codes[i]]`. A name is its class's first spelling, or a number's shortest form."""

    codes: NDArray[np.signedinteger[Any]]
    names: list[str]

    def first_row(self, code: int) -> int:
        """Return the first row with this code, to say where a label stands."""
        return int((self.codes == code).argmax())


def recode(codes: NDArray[Any], new: Sequence[int]) -> NDArray[np.signedinteger[Any]]:
    """Return codes looked up in a list, in the narrowest type that holds the result. The code -1 stays."""
    lookup = np.array([*new, -1], dtype=np.min_scalar_type(-max(map(abs, [*new, 1])) - 1))
    if list(new) == list(range(len(new))):
        return codes.astype(lookup.dtype, copy=False)
    found = np.empty(len(codes), lookup.dtype)
    for start in range(0, len(codes), _BLOCK):  # NumPy widens indices to 64 bits first, which should stay in the cache
        lookup.take(codes[start : start + _BLOCK], out=found[start : start + _BLOCK], mode="wrap")
    return found


def to_labels(cells: Cells, missing: bool) -> list[Labels]:
    """Return the labels of each chunk, as they are spelled."""
    pieces, start = [], 0
    seen: set[str] = set()
    for chunk in chunks(cells):
        try:
            pieces.append(_chunk_labels(chunk, missing))
        except BadCellError as bad:
            raise BadCellError(start + bad.row, bad.problem) from None
        seen.update(pieces[-1].names)
        if len(seen) > limits.CLASSES:
            raise BadCellError(0, _TOO_MANY.format(limits.CLASSES))
        start += len(chunk)
    return pieces


def _chunk_labels(chunk: Cells, missing: bool) -> Labels:
    if pa.types.is_nested(chunk.type):
        raise BadCellError(0, "is not a single label")
    if pa.types.is_floating(chunk.type):
        chunk = pa.array(chunk.cast(pa.float64()).to_numpy(zero_copy_only=False), from_pandas=True)  # NaN to null
    if not missing and chunk.null_count:
        refuse(chunk.is_null(), "is not a label")
    if not pa.types.is_dictionary(chunk.type):
        chunk = chunk.dictionary_encode()
    if len(chunk.dictionary) > limits.CLASSES:
        raise BadCellError(0, _TOO_MANY.format(limits.CLASSES))
    names = to_text(chunk.dictionary, missing="").to_pylist()
    indices = chunk.indices
    codes = from_column(indices.cast(pa.int32()).fill_null(-1) if indices.null_count else indices)[0]
    # A dictionary may hold entries that no row uses: a slice of rows, or a categorical type.
    used = np.zeros(len(names) + 1, dtype=bool)
    used[codes[:1000]] = True
    if not used[:-1].all():
        used[codes] = True
    kept = [code for code, name in enumerate(names) if used[code] and not _NOTHING.fullmatch(name.strip())]
    new = np.full(len(names), -1)
    new[kept] = range(len(kept))
    codes = recode(codes, new.tolist())
    if not missing and codes.size and codes.min() < 0:
        raise BadCellError(int(codes.argmin()), "is not a label")
    return Labels(codes, [names[code] for code in kept])


def join_labels(parts: Sequence[Sequence[Labels]]) -> Labels:
    """Return the labels of several chunks in one numbering, without their outer spaces."""
    code_of: dict[str, int] = {}
    codes = []
    for piece in (piece for part in parts for piece in part):
        names = (unicodedata.normalize("NFC", name.strip()) for name in piece.names)
        codes.append(recode(piece.codes, [code_of.setdefault(name, len(code_of)) for name in names]))
    return Labels(np.concatenate(codes), list(code_of))


def merge_spellings(labels: Labels, where: str, warnings: list[str], key: Callable[[str], str] = label_key) -> Labels:
    """Return the labels with one class for each key. A warning names the first two spellings that were merged."""
    code_of: dict[str, int] = {}
    names: list[str] = []
    new, merged = [], []
    for spelling in labels.names:
        own = key(spelling)
        new.append(code := code_of.setdefault(own, len(names)))
        name = own if is_numeral(own) else spelling
        if code == len(names):
            names.append(name)
        elif name != names[code]:
            merged.append(f"{where}: {names[code][:40]!r} and {name[:40]!r} were taken for one class")
    warnings.extend(merged[:1])
    return Labels(recode(labels.codes, new), names)
