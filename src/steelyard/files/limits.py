"""Limits on what is read. They lie far above real files, and keep a damaged or hostile one from exhausting memory."""

from __future__ import annotations

import os

from steelyard.errors import InputError

LINE_BYTES = 64 << 20
NESTING = 32
COLUMNS = 100_000
CLASSES = 1_000_000
_UNPACKED_GIB = 4.0
_UNPACKED_VARIABLE = "STEELYARD_MAX_UNPACKED_GIB"


def check_columns(count: int, name: str) -> None:
    """Refuse a table that is too wide."""
    if count > COLUMNS:
        raise InputError(f"{name}: more than the limit of {COLUMNS:,} columns; keep class scores in one list column")


def too_deep(where: str) -> InputError:
    """Return the error for lists or objects nested too deeply."""
    return InputError(f"{where}: values are nested deeper than the limit of {NESTING} levels")


def too_long(where: str) -> InputError:
    """Return the error for a line that is too long."""
    return InputError(f"{where}: longer than the limit of {LINE_BYTES >> 20} MiB a line; are the line breaks missing?")


def check_unpacked(size: int, name: str) -> None:
    """Refuse a stream or a compressed file that comes to too many bytes in memory."""
    try:
        limit = float(os.environ.get(_UNPACKED_VARIABLE) or _UNPACKED_GIB)
    except ValueError:
        raise InputError(f"{_UNPACKED_VARIABLE} must be a number of GiB, such as 16") from None
    if size > limit * 2**30:
        raise InputError(
            f"{name}: unpacks to more than the limit of {limit:g} GiB; split it, or raise {_UNPACKED_VARIABLE}"
        )
