"""The entry point: finds the commands, and turns errors into one message and a status."""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
import traceback
from typing import Annotated

import typer

import steelyard
from steelyard.cli import commands
from steelyard.cli.options import Status
from steelyard.errors import InputError, RankError
from steelyard.render.console import tell


def _show_version(asked: bool) -> None:
    if asked:
        print(f"steelyard {steelyard.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """One exact score on any number of devices, and a verdict on faster variants. Try: steelyard demo"""


def build_app() -> typer.Typer:
    """The application, with a command for each module in `commands`."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(importlib.import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main() -> None:
    """Run the command that `sys.argv` names."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        build_app()(prog_name="steelyard")
    except InputError as error:
        tell(f"error: {error}")
        sys.exit(Status.BAD_INPUT)
    except (RankError, OSError, MemoryError) as error:
        tell(f"error: the run broke off: {error or type(error).__name__}")
        sys.exit(Status.BROKE_OFF)
    except Exception:  # Python's own status, 1, would read as a verdict of "fail"
        tell(traceback.format_exc())
        sys.exit(Status.BROKE_OFF)
