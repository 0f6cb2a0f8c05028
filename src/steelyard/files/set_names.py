"""How sets are named on a command line: `PATH`, for the file's stem, or `NAME=PATH`."""

from __future__ import annotations

import os
from pathlib import Path

from steelyard.errors import InputError


def split_name(entry: str) -> tuple[str | None, str]:
    """The name, if one is given, and the path. A file that exists is a path, even with `=` in it."""
    if "=" not in entry or entry.startswith("hf://") or os.path.lexists(entry):
        return None, entry
    name, _, place = entry.partition("=")
    if not name or not place:
        raise InputError(f"{entry!r}: give a set as PATH or NAME=PATH")
    return name, os.path.expanduser(place)  # noqa: PTH111  (a Path would fold the slashes of hf://)


def stem_of(path: object) -> str:
    """The name of a set that was given none."""
    return "stdin" if path == "-" else Path(str(path).removesuffix(".gz")).stem
