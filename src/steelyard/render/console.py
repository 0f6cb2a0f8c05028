"""The two streams: results go to standard output; progress, warnings and errors to standard error."""

from __future__ import annotations

from collections.abc import Iterable

from rich.console import Console

from steelyard.utils import strict_json
from steelyard.utils.escaping import escape_controls


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1, which reads as a verdict of "fail"


def console(*, stderr: bool = False) -> Console:
    """Return a console that acts on no markup. Pass users' text through `escape_controls` as well."""
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def tell(message: object) -> None:
    """Print one message on standard error, without wrapping it."""
    console(stderr=True).print(escape_controls(message), soft_wrap=True)


def warn(warnings: Iterable[str]) -> None:
    """Print each warning on a line of its own, on standard error."""
    for warning in warnings:
        tell(f"warning: {warning}")


def print_json(value: object) -> None:
    """Print the one strict JSON object of `--json`."""
    print(strict_json.dumps(value), flush=True)
