"""Every option of `eval` and `verify`, in small groups, checked once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from steelyard.analysis.levels import check_level
from steelyard.errors import InputError, option, suggest
from steelyard.models import variants
from steelyard.runner.options import Option, option_field, options_of
from steelyard.runner.task import Selection, Task
from steelyard.tasks import DEFAULT_TASK, TASKS, task_class, task_name

READING = ("header", "quoting", "separator", "decimal", "encoding", "sheet")


@dataclass(frozen=True)
class ScoringOptions:
    """How the outputs are scored. `metrics` is as `Evaluator` takes them, or None for the task's own."""

    metrics: Sequence[Any] | None = option_field(None, "The metrics to report. Default: the task's.", "NAME,...")
    interval: float | None = option_field(
        0.95, "The level of the confidence intervals, or 0 for no intervals.", "LEVEL"
    )

    def __post_init__(self) -> None:
        check_level(self.interval)


@dataclass(frozen=True)
class WorkerOptions:
    """Which processes run the batches. No result depends on these."""

    workers: int | None = option_field(
        None,
        "The number of worker processes. Default: one for each GPU, or else one for each core, as far as memory "
        "allows.",
        "N",
    )
    timeout: float = option_field(600, "How long to wait for another rank, or for a server's reply.", "SECONDS")


@dataclass(frozen=True)
class ModelOptions:
    """How a model is loaded and run. Each is the `ModelSpec`'s field of the same name."""

    threads: int = option_field(
        1, "The number of threads in each worker. It can change the last bits of the outputs.", "N"
    )
    device: str | None = option_field(
        None, "Where the model runs: cpu, cuda, cuda:N or mps. Default: cuda if there is a GPU.", "DEVICE"
    )
    dtype: str | None = option_field(
        None,
        "The model's precision: float32 (the default), bfloat16, float16, float64, int8, int8-weights or int4-weights.",
        "DTYPE",
    )
    revision: str | None = option_field(None, "The model's branch, tag or commit on the hub.", "REVISION")
    tokenizer: str | None = option_field(None, "A name or folder to take the tokenizer or processor from.", "NAME")
    trust_remote_code: bool = option_field(False, "Run code from the model's repository.")
    server_model: str | None = option_field(None, "The name of a server's model, if it has several.", "NAME")
    server_requests: int = option_field(8, "The most requests to send to a server at a time.", "N")
    timeout: float = 600


def shared_options() -> dict[str, Option]:
    """Return the options that every task has, but for those in `READING`."""
    groups = (Selection, ScoringOptions, WorkerOptions, ModelOptions)
    return {name: each for group in groups for name, each in options_of(group).items()}


def task_options() -> dict[str, Option]:
    """Return the options that some task has. This loads every task."""
    found: dict[str, Option] = {}
    for task in dict.fromkeys(map(task_class, TASKS)):
        found |= {name: each for name, each in options_of(task).items() if name not in found}
    return found


@dataclass(frozen=True)
class Settings:
    """The options of one evaluation."""

    task: Task
    selection: Selection
    scoring: ScoringOptions
    workers: WorkerOptions
    model: ModelOptions

    @classmethod
    def of(cls, task: str | None = None, **options: Any) -> Self:
        """Return the settings for keywords as people write them. None stands for the default, and for no interval."""
        name = task_name(task or DEFAULT_TASK)
        _refuse_foreign_options(name, options)
        given = {key: value for key, value in options.items() if value is not None}
        if "dtype" in given:
            given["dtype"] = variants.find(given["dtype"]).name
        if "device" in given:
            given["device"] = str(given["device"])

        def build(group: type[Any], **fixed: Any) -> Any:
            values = {key: each.convert(given[key]) for key, each in options_of(group).items() if key in given}
            return group(**values | fixed)

        interval = {"interval": options["interval"] or None} if "interval" in options else {}
        workers = build(WorkerOptions)
        return cls(
            build(task_class(name), name=name),
            build(Selection, reading={key: given[key] for key in READING if key in given}),
            build(ScoringOptions, **interval),
            workers,
            build(ModelOptions, timeout=workers.timeout),
        )


def _refuse_foreign_options(task: str, options: dict[str, Any]) -> None:
    """Refuse an option that does not exist, and one of another task's unless it is left unset."""
    known = [*options_of(task_class(task)), *shared_options(), *READING]
    foreign = {name: value for name, value in options.items() if name not in known}
    others = task_options() if foreign else {}
    for name, value in foreign.items():
        if name not in others:
            raise InputError(f"there is no option {option(name)}; {suggest(name, known)}")
        if value not in (None, False, {}, [], ()):
            alike = [own for own in options_of(task_class(task)) if own.startswith(f"{name.partition('_')[0]}_")]
            advice = suggest(name, alike) if "_" in name and alike else "leave it out"
            raise InputError(f"{option(name)} has no meaning for {option('task', task)}; {advice}")
