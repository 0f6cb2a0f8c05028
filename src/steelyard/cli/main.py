"""The entry point: finds the commands, and turns errors into one message and a status."""

from __future__ import annotations

import contextlib
import errno
import importlib
import inspect
import io
import os
import pkgutil
import re
import sys
import traceback
import warnings
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

import steelyard
from steelyard.cli import commands
from steelyard.cli.options import Status
from steelyard.errors import InputError, RankError, SteelyardWarning, command_line
from steelyard.render.console import tell

EXAMPLES = """
steelyard demo
steelyard score predictions.csv --by language --interval 0.95
"""
_STATUSES = "Exit status: 0 done or pass, 1 fail, 2 bad input, 3 inconclusive, 4 the run broke off."
_AGAIN = "run the same command again (with --out, eval and verify go on from where it stopped)"
_REMEDIES = {
    errno.ENOSPC: "free some disk space",
    errno.EDQUOT: "free some of your disk quota",
    errno.EACCES: "check the permissions",
    errno.EPERM: "check the permissions",
    errno.EROFS: "give a place that can be written",
    errno.EMFILE: "raise the limit on open files with `ulimit -n`",
}


class _BrokeOffError(Exception):
    """Carries its cause past typer, which ends in silence on Ctrl-C, and with the status of "fail" on a closed pipe."""


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, BrokenPipeError, EOFError) as error:
            raise _BrokeOffError from error


def _show_version(asked: bool) -> None:
    if asked:
        print(f"steelyard {steelyard.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """One exact score on any number of devices, and a verdict on faster variants."""


def _epilog(examples: str) -> str:
    lines = examples.strip().splitlines()
    return "\n  ".join(["\b\nExamples:", *lines])  # \b keeps the lines from being rewrapped


def build_app(wanted: str | None = None) -> typer.Typer:
    """Return the application, with a command for each module in `commands`. If one is `wanted`, only that loads."""
    app = typer.Typer(
        cls=_Commands,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
        epilog=f"{_epilog(EXAMPLES)}\n\n{_STATUSES}",
    )
    app.callback()(_root)
    names = [found.name for found in pkgutil.iter_modules(commands.__path__)]
    for name in [wanted] if wanted in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        summary = re.split(r"(?<=[.?])\s", inspect.getdoc(module.command) or "")[0]  # typer would cut it to one line
        settings = getattr(module, "CONTEXT_SETTINGS", None)
        app.command(name, short_help=summary, epilog=_epilog(module.EXAMPLES), context_settings=settings)(
            module.command
        )
    return app


def _why(error: BaseException) -> str:
    """Return what broke the run off, and what to do next."""
    if isinstance(error, KeyboardInterrupt):
        return f"interrupted; to finish, {_AGAIN}"
    if isinstance(error, BrokenPipeError):
        return "the output was closed before all was written; to get all of it, send it to a file with > FILE"
    if isinstance(error, MemoryError):
        cause = f" ({error})" if str(error) else ""
        return f"out of memory{cause}; free some, or give a part of the input at a time"
    if isinstance(error, OSError):
        return f"{error}; {_REMEDIES.get(error.errno or 0, 'mend the cause')}, and {_AGAIN}"
    if isinstance(error, RankError):
        return f"{error}\nOnce the cause is mended, {_AGAIN}."
    return (
        f"an unexpected error\n{''.join(traceback.format_exception(error))}"
        f"Unless a model's own code raised it, this is a fault in Steelyard {steelyard.__version__}: "
        "please report it, with the command and the lines above."
    )


def _end(status: Status, message: str) -> NoReturn:
    with contextlib.suppress(OSError):
        tell(f"error: {message}")
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python flushes once more at exit, and would then complain and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def main() -> None:
    """Run the command that `sys.argv` names."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    warnings.simplefilter("ignore", SteelyardWarning)  # each command prints the warnings of its result
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that the output's encoding lacks must not cost the result
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with command_line():
            build_app(next(iter(sys.argv[1:]), None))(prog_name="steelyard")
    except InputError as error:
        _end(Status.BAD_INPUT, str(error))
    except (Exception, KeyboardInterrupt) as error:  # Python's own status, 1, would read as a verdict of "fail"
        cause = error.__cause__ if isinstance(error, _BrokeOffError) else None
        _end(Status.BROKE_OFF, f"the run broke off: {_why(cause or error)}")
