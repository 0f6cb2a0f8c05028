"""The steps that `eval` and `verify` share: open a model, run a plan's batches, and set up their scoring."""

from __future__ import annotations

import contextlib
import gc
import importlib.metadata
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import steelyard
from steelyard.arrays.frameworks import Array
from steelyard.models import arithmetic, load_model, machine
from steelyard.models.base import Model, ModelSpec
from steelyard.models.causality import check_causal
from steelyard.models.torch_module import wrap
from steelyard.runner.plan import Plan
from steelyard.runner.pool import Crew, Effort
from steelyard.runner.scorer import Scorer
from steelyard.runner.settings import Settings
from steelyard.runs.journal import Outputs
from steelyard.text.kinds import KINDS
from steelyard.text.tasks import find_task
from steelyard.utils.home import without_home


class Watcher(Protocol):
    """Whoever is told how the work goes."""

    def step(self, what: str) -> None:
        """The next piece of work begins."""

    def __call__(self, done: int, total: int) -> None:
        """So many of the batches are done."""


class Counter:
    """The `Watcher` of a call in Python: it passes on the counts, if anyone asked for them."""

    def __init__(self, progress: Callable[[int, int], None] | None = None) -> None:
        self._progress = progress

    def step(self, what: str) -> None:
        """Steps are not passed on."""

    def __call__(self, done: int, total: int) -> None:
        if self._progress is not None:
            self._progress(done, total)


def is_named(model: Any) -> bool:
    """Whether a model or a tokenizer is given by its name or path, rather than as an object."""
    return isinstance(model, str | os.PathLike)


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Importing torch and transformers makes little garbage, and looking for it would add a sixth to their time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_uncollected()
def open_model(model: Any, settings: Settings, tokenizer: Any = None, *, autocast: bool = False) -> Model:
    """Load a model by its name, or take up a module and its tokenizer, as the settings say.

    With `autocast`, it will run in the caller's `torch.autocast`, unless the settings name a dtype.
    """
    in_memory = not is_named(model)
    spec = ModelSpec(
        source=(getattr(model, "name_or_path", None) or type(model).__name__) if in_memory else os.fspath(model),
        head=KINDS[find_task(settings.task).kind].HEAD,
        dtype=settings.dtype,
        device=machine.choose_device(settings.device, model),
        threads=settings.threads,
        revision=None if in_memory else settings.revision,
        tokenizer=settings.tokenizer,
        trust_remote_code=settings.trust_remote_code,
    )
    if autocast and settings.dtype is None:
        spec = replace(spec, autocast=arithmetic.current_autocast(spec))
    opened = wrap(model, tokenizer, spec, held=True) if in_memory else load_model(spec)
    if spec.head == "causal":
        with machine.threads(spec.threads):
            check_causal(opened)
    return opened


def scorer_for(model: Model, plan: Plan, settings: Settings) -> Scorer:
    """What scores this model's outputs. Its signature has all that the bits depend on, and so no count of workers."""
    packages = {name: importlib.metadata.version(name) for name in ("torch", "transformers", "tokenizers", "numpy")}
    signature = {
        "model": without_home(model.spec.source),
        "revision": model.revision,
        **plan.signature,
        "dtype": model.dtype,
        "threads": model.spec.threads,
        "hardware": machine.describe(model.spec.device),
        "versions": {"steelyard": steelyard.__version__, **packages},
    }
    return Scorer(plan.task, plan.scheme, plan.sheets, settings.metrics, settings.interval, signature)


def run_plan(
    crew: Crew,
    model: Model,
    plan: Plan,
    *,
    numbers: Sequence[int] | None = None,
    outputs: Outputs | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    meanwhile: Callable[[], object] = lambda: None,
) -> tuple[Outputs, Effort]:
    """Run the plan's batches, or those in `numbers`, but for any that are in `outputs` already."""
    found = Outputs(plan.output_rows) if outputs is None else outputs
    wanted = range(len(plan)) if numbers is None else numbers

    def keep(number: int, values: Array, hardware: str) -> None:
        found.add(number, *plan.places(number), values, hardware)
        progress(len(found.batches), len(wanted))

    def begin() -> None:
        meanwhile()
        progress(len(found.batches), len(wanted))

    return found, crew.run(model, plan, [n for n in wanted if n not in found.batches], keep, begin)
