"""The errors and warnings that Steelyard raises on purpose."""

from __future__ import annotations

import difflib
import importlib
import inspect
import shlex
import sys
import warnings
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """What the caller passed cannot be used. The message says what, where, and what to do."""


class MissingExtra(InputError, ImportError):
    """Both, as it is raised by calls and by imports."""


class RankError(RuntimeError):
    """Another rank failed, or never came."""


class SteelyardWarning(UserWarning):
    """Something that the reader of a result should know. It never stands beside a number that may be wrong."""


def warn(message: str) -> None:
    """Issue a warning at the line that called Steelyard, where Python's default filter shows it only once."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "steelyard":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SteelyardWarning, stacklevel=level)


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them.

    >>> suggest("acuracy", ["accuracy", "f1"])
    "did you mean 'accuracy'?"
    """
    by_folded = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"did you mean {by_folded[nearest[0]]!r}?"
    return "choose from " + ", ".join(by_folded.values())


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or give the command that adds it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(f"this needs {error.name}, which is not installed; {_how_to_add(extra)}") from error


def _how_to_add(extra: str) -> str:
    from importlib import metadata

    # Steelyard is on no index, so its name is safe only with the pip of an environment that already has it.
    if not any(metadata.distributions(name="steelyard")):
        return f'in Steelyard\'s checkout, run: pip install ".[{extra}]"'
    return f'run: {shlex.quote(sys.executable)} -m pip install "steelyard[{extra}]"'
