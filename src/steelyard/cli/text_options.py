"""The options of `eval`, written once for every command that runs a text model."""

from __future__ import annotations

import contextlib
import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steelyard.cli import reading
from steelyard.cli.options import Status, several
from steelyard.cli.startup import quick_imports

if TYPE_CHECKING:
    from steelyard.runner.pool import Crew
    from steelyard.runner.settings import Settings

ModelName = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A name on the Hugging Face hub, a folder, an ONNX file, or module:function."),
]
Data = Annotated[
    list[str], typer.Argument(metavar="DATA", help="PATH, NAME=PATH, a task's folder, or hf://datasets/...")
]


def _option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar)


_TASKS = "cola, sst2, mrpc, qqp, stsb, mnli, qnli, rte, wnli, classification, regression, ner or lm."


def _settings(
    task: Annotated[str, _option(_TASKS)] = "classification",
    text: Annotated[str | None, _option("The column of texts, by name or number from 1.", "COLUMN")] = None,
    text_pair: Annotated[str | None, _option("The column of second texts.", "COLUMN")] = None,
    target: Annotated[str | None, _option("The column of labels, or none.", "COLUMN")] = None,
    label_map: Annotated[list[str] | None, _option("Which label is which of the model's.", "DATA=MODEL,...")] = None,
    max_length: Annotated[int | None, _option("Most tokens a sequence; 0 for no limit. Default: the model's.")] = None,
    stride: Annotated[int | None, _option("Tokens between windows, for lm and ner. Default: half a window.")] = None,
    start_token: Annotated[bool, typer.Option("--start-token", help="For lm: open every window with it.")] = False,
    limit: Annotated[int | None, _option("Take only the first N examples of each set.", "N")] = None,
    metrics: Annotated[list[str] | None, _option("What to report. Default: the task's.", "NAME,...")] = None,
    by: Annotated[list[str] | None, _option("Also score each value of these columns.", "COLUMN,...")] = None,
    interval: Annotated[float, _option("The level of the confidence intervals; 0 for none.")] = 0.95,
    workers: Annotated[int | None, _option("Processes. Default: every GPU, else the cores that memory allows.")] = None,
    threads: Annotated[int, _option("Threads in each worker. The last bits depend on it.")] = 1,
    batch_tokens: Annotated[int | None, _option("Most tokens a batch. Default: 512, or 8192 on a GPU.")] = None,
    device: Annotated[str | None, _option("cpu, cuda, cuda:N or mps. Default: cuda if there is one.")] = None,
    dtype: Annotated[str | None, _option("float32 (the default), bfloat16, float16, float64 or int8.")] = None,
    revision: Annotated[str | None, _option("The model's branch, tag or commit on the hub.")] = None,
    tokenizer: Annotated[str | None, _option("A name or folder to take the tokenizer from.")] = None,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Run code from the model's repository.")
    ] = False,
    timeout: Annotated[float, _option("Seconds to wait for a rank to arrive.")] = 600,
    header: reading.Header = None,
    quoting: reading.Quoting = None,
    separator: reading.Separator = None,
    decimal: reading.DecimalMark = None,
    encoding: reading.Encoding = None,
    sheet: reading.Sheet = None,
) -> Settings:
    given = dict(locals())
    from steelyard.runner.settings import Settings

    return Settings.of(**given | {name: several(given[name]) or None for name in ("label_map", "metrics", "by")})


def with_text_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options in place of its parameter `settings`, which gets them as one `Settings`."""
    shared = _parameters(_settings)
    parameters = [
        new for name, own in _parameters(command).items() for new in (shared.values() if name == "settings" else [own])
    ]

    def wrapped(**given: Any) -> None:
        command(settings=_settings(**{name: given.pop(name) for name in shared}), **given)

    wrapped.__doc__ = command.__doc__
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapped


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    # `Settings` is slow to import, and typer never sees it.
    signature = inspect.signature(function, eval_str=True, locals={"Settings": object})
    return {name: each.replace(kind=each.KEYWORD_ONLY) for name, each in signature.parameters.items()}


@contextlib.contextmanager
def leading_crew(settings: Settings) -> Iterator[Crew]:
    """The crew, on rank 0. Under torchrun every other rank does its share in here, and then exits.

    Inside, whatever a model's code prints goes to standard error.
    """
    from steelyard.distributed.workers import launched_group
    from steelyard.runner.pool import Crew

    with contextlib.redirect_stdout(sys.stderr), launched_group(settings.timeout), Crew(settings) as crew:
        if crew.leading:
            with quick_imports():
                import steelyard.runner.steps  # noqa: F401
            yield crew
            gc.freeze()  # or Python takes torch and transformers apart, piece by piece, as it exits
            return
        crew.follow()
    raise typer.Exit(Status.DONE)
