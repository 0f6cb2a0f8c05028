"""The errors and warnings that Steelyard raises on purpose."""

from __future__ import annotations

import contextlib
import difflib
import importlib
import inspect
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any


class InputError(ValueError):
    """What the caller passed cannot be used. The message says what, where, and what to do."""


class MissingExtra(InputError, ImportError):
    """An optional dependency is not installed. It is an ImportError too, since importing an adapter may raise it."""


class ServerError(InputError):
    """A model's server cannot be reached, refuses a request, or gives a reply that cannot be used."""


class RankError(RuntimeError):
    """Another rank failed, or never came."""


class SteelyardWarning(UserWarning):
    """Something that the reader of a result should know. It never stands beside a number that may be wrong."""


def warn(message: str, category: type[Warning] = SteelyardWarning) -> None:
    """Issue a warning at the line that called Steelyard, where Python's default filter shows it only once."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "steelyard":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


_NO_VALUE: Any = object()
_on_command_line = False


@contextlib.contextmanager
def command_line(active: bool = True) -> Iterator[None]:
    """Have `option` spell flags within this block, on every thread."""
    global _on_command_line
    before, _on_command_line = _on_command_line, active
    try:
        yield
    finally:
        _on_command_line = before


def on_command_line() -> bool:
    """Return whether the caller is at a command line, for advice that differs by more than an option's spelling."""
    return _on_command_line


def option(name: str, value: Any = _NO_VALUE) -> str:
    """Spell an option in the caller's terms: as a keyword in Python, and as a flag on the command line.

    >>> option("max_length", 128), option("multilabel", False)
    ('max_length=128', 'multilabel=False')
    >>> with command_line():
    ...     option("max_length", 128), option("multilabel", False)
    ('--max-length 128', '--no-multilabel')
    """
    if not _on_command_line:
        return f"{name}=" if value is _NO_VALUE else f"{name}={value!r}"
    flag = name.replace("_", "-")
    if value is False:
        return f"--no-{flag}"
    return f"--{flag}" if value is _NO_VALUE or value is True else f"--{flag} {shlex.quote(str(value))}"


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest known one, or else all of them.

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
