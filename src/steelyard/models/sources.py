"""Hashes of the Python source that a user's model may run."""

from __future__ import annotations

import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Collection
from pathlib import Path

_INSTALLED = ("site-packages", "dist-packages")
# The script that calls Steelyard is not the model's code, unless the caller names it as one of the packages.
_CALLERS = ("steelyard", "__main__", "__mp_main__")


def users_modules(packages: Collection[str] = ()) -> list[str]:
    """Return the imported modules that are in these packages, or are neither installed nor part of Python."""
    python = sysconfig.get_path("stdlib")
    names = []
    for name in list(sys.modules):
        package, file = name.partition(".")[0], _file_of(name)
        library = file is None or file.startswith(python) or any(folder in file for folder in _INSTALLED)
        if package in packages or not (library or package in _CALLERS):
            names.append(name)
    return names


def _file_of(name: str) -> str | None:
    # A lazy module would take a missing attribute for something to import.
    file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def source_hash(name: str) -> str | None:
    """Return a hash of a module's file as it is now, whether or not it is imported. None if it has no file."""
    try:
        spec = None if name in sys.modules else importlib.util.find_spec(name)
        file = _file_of(name) if name in sys.modules else spec and spec.origin
        return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else None
    except (ImportError, OSError):
        return None
