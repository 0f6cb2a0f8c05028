"""The two streams: results go to standard output; progress, warnings and errors to standard error."""

from __future__ import annotations

from rich.console import Console

from steelyard.core import strict_json
from steelyard.core.plain import plain


def console(*, stderr: bool = False) -> Console:
    """A console that acts on no markup. Pass users' text through `plain` as well."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def tell(message: object) -> None:
    """One message on standard error, never wrapped."""
    console(stderr=True).print(plain(message), soft_wrap=True)


def print_json(value: object) -> None:
    """The one strict JSON object of `--json`."""
    print(strict_json.dumps(value), flush=True)
