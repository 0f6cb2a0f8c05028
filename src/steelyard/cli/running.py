"""What the commands that run a model share: their flags, which come from the options' declarations, and their pool."""

from __future__ import annotations

import contextlib
import gc
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer

from steelyard.cli import reading
from steelyard.cli.options import Status, several
from steelyard.cli.startup import quick_imports
from steelyard.distributed.group import launched_group
from steelyard.distributed.pool import WorkerPool
from steelyard.runner import heap
from steelyard.runner.options import Option
from steelyard.runner.running import follow, make_pool
from steelyard.runner.settings import Settings, shared_options, task_options
from steelyard.tasks import DEFAULT_TASK, TASKS

ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="The model: a name on the Hugging Face hub, a folder, an ONNX or GGUF file, a server's address, or "
        "module:function.",
    ),
]
Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA",
        help="The examples: a file, a task's folder, or an hf://datasets/ address. Write NAME=PATH to name a set.",
    ),
]
_READING = {
    "header": reading.Header,
    "quoting": reading.Quoting,
    "separator": reading.Separator,
    "decimal": reading.DecimalMark,
    "encoding": reading.Encoding,
    "sheet": reading.Sheet,
}


def _parameter(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _flag(option: Option, default: Any) -> inspect.Parameter:
    """Return the parameter from which typer makes an option's flag."""
    kind: Any = list[str] if option.kind in (Mapping, Sequence, tuple) else option.kind
    flag = typer.Option(f"--{option.name.replace('_', '-')}", help=option.description, metavar=option.metavar)
    return _parameter(option.name, Annotated[kind | None, flag], default)


def _flags() -> list[inspect.Parameter]:
    """Return a parameter for every option. A task's own has no default here, since tasks may differ in that."""
    return [
        _parameter(
            "task",
            Annotated[str, typer.Option(metavar="NAME", help=f"The kind of evaluation: {', '.join(TASKS)}.")],
            DEFAULT_TASK,
        ),
        *(_flag(option, None) for option in task_options().values()),
        *(_flag(option, option.default or None) for option in shared_options().values()),
        *(_parameter(name, annotation) for name, annotation in _READING.items()),
    ]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command every option as a flag, in place of its parameter `settings`, which gets them all."""
    flags, parameters = _flags(), []
    unsplit = {name for name, option in task_options().items() if option.kind is tuple}
    for name, own in inspect.signature(command, eval_str=True).parameters.items():
        parameters += flags if name == "settings" else [own.replace(kind=own.KEYWORD_ONLY)]

    def wrapped(**given: Any) -> None:
        values = {flag.name: given.pop(flag.name) for flag in flags}
        lists = [name for name, value in values.items() if isinstance(value, list) and name not in unsplit]
        values |= {name: several(values[name]) or None for name in lists}
        command(settings=Settings.of(**values), **given)

    wrapped.__doc__ = command.__doc__
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapped


@contextlib.contextmanager
def leading_pool(settings: Settings) -> Iterator[WorkerPool]:
    """Yield the worker pool, on rank 0. Under torchrun every other rank does its share in here, and then exits.

    Inside the block, whatever a model's code prints goes to standard error.
    """
    heap.keep_freed_pages()
    with contextlib.redirect_stdout(sys.stderr), launched_group(settings.workers.timeout), make_pool(settings) as pool:
        if pool.leading:
            with quick_imports():
                import steelyard.runner.evaluation  # noqa: F401
            yield pool
            gc.freeze()  # Or Python takes torch and transformers apart, piece by piece, as it exits.
            return
        follow(pool, settings)
    raise typer.Exit(Status.DONE)
