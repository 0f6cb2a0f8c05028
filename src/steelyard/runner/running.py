"""The steps of rank 0 that `eval` and `verify` share: start the workers, open a model, and run a plan's batches."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol, TypeAlias

from steelyard.distributed.pool import WorkerPool
from steelyard.errors import InputError, on_command_line, require
from steelyard.models import arithmetic, load_model, loads_onto_device, machine
from steelyard.models.protocol import Model, ModelInfo, ModelSpec
from steelyard.models.torch_module import wrap
from steelyard.record.columns import Table
from steelyard.runner import worker
from steelyard.runner.settings import ModelOptions, Settings
from steelyard.runner.task import Task
from steelyard.runner.worker import Job

Keep: TypeAlias = Callable[[int, Table, str], None]
"""Takes a batch's number, its outputs and the hardware that it ran on, as it finishes."""

_PRELOAD = ("steelyard.models", "torch", "transformers.modeling_utils", "transformers.models.auto.modeling_auto")


class ProgressListener(Protocol):
    """Whoever is told how the work goes."""

    def step(self, what: str) -> None:
        """Note that the next piece of work begins."""

    def __call__(self, done: int, total: int) -> None:
        """Note how many of the batches are done."""


@dataclass(frozen=True)
class ProgressCallback:
    """The `ProgressListener` of a call in Python. It passes the counts on to the caller's function, if there is one."""

    function: Callable[[int, int], None] | None = None

    def step(self, what: str) -> None:
        """Ignore the step."""

    def __call__(self, done: int, total: int) -> None:
        if self.function is not None:
            self.function(done, total)


def make_pool(settings: Settings, *, alone: bool = False, local: bool = False) -> WorkerPool:
    """Return the pool of the processes that run batches. Enter it before torch is imported."""
    loader, preload = f"{worker.__name__}:load_job", (*_PRELOAD, type(settings.task).__module__)
    forks = _can_fork(settings.model)
    return WorkerPool(loader, preload=preload, **asdict(settings.workers), alone=alone, local=local, forks=forks)


def _can_fork(options: ModelOptions) -> bool:
    """Return whether local workers may be forks of this process.

    A GPU and a pool of threads do not survive a fork, and only in our own command do we know what else has started.
    Even a run on the CPU may start the host's GPU: transformers imports torchao, which asks CUDA about its devices.
    """
    is_untouched = on_command_line() and sys.platform == "linux" and "torch" not in sys.modules
    is_on_cpu = options.device in (None, "auto", "cpu") and not machine.has_gpu_driver()
    return is_untouched and is_on_cpu and options.threads == 1


def fork_workers(pool: WorkerPool, settings: Settings) -> None:
    """Start the local workers that are forks, if the pool has such. Call this just before a model is opened."""
    if pool.forks:
        with _without_garbage_collection():
            require("torch", settings.task.head.extra)
        if machine.choose_device(settings.model.device) == "cpu":
            pool.fork_workers(worker.reset_after_fork)


def follow(pool: WorkerPool, settings: Settings, in_memory: tuple[Any, Any] | None = None) -> None:
    """On a rank that is not leading, run batches on its own device, with its own module and processor if given."""
    pool.follow(functools.partial(worker.load_job, in_memory=in_memory, device=settings.model.device or "auto"))


def is_named(model: Any) -> bool:
    """Return whether a model or a processor is given by its name or path, rather than as an object."""
    return isinstance(model, str | os.PathLike)


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the collector. Importing torch and transformers makes little garbage, and it would add a sixth to that."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_garbage_collection()
def open_model(
    model: Any, task: Task, options: ModelOptions, processor: Any = None, *, autocast: bool = False
) -> Model:
    """Load a model by its name, or take a module and its processor, and check that it suits the task.

    With `autocast`, it will run in the caller's `torch.autocast`, unless the options name a dtype.
    """
    for package in ("torch", "transformers"):
        require(package, task.head.extra)
    if is_named(model):
        spec = ModelSpec(os.fspath(model), **asdict(options))
    else:
        name = getattr(model, "name_or_path", None) or type(model).__name__
        spec = ModelSpec(name, **asdict(replace(options, revision=None)), in_memory=True)
    spec = replace(spec, device=machine.choose_device(options.device, model))
    if autocast and options.dtype is None:
        spec = replace(spec, autocast=arithmetic.current_autocast(spec))
    opened = wrap(model, processor, spec, task.head) if spec.in_memory else load_model(spec, task.head)
    task.check_model(opened)
    return opened


def start_workers(pool: WorkerPool, job: Job, batches: int) -> None:
    """Have the workers begin to load a job's models. Rank 0 is free for other work until it calls `run_batches`."""
    pool.start(job.to_json(), **_needs(job, batches))


def reserve_workers(pool: WorkerPool, job: Job, batches: int) -> None:
    """Fix the number of workers by all the batches that may run, for work that is started a part at a time."""
    pool.reserve(**_needs(job, batches))


def _needs(job: Job, batches: int) -> dict[str, int]:
    """Return what the number of workers depends on."""
    spec = job.models[0].info.spec
    if any(model.info.is_server for model in job.models):
        batches = min(batches, 1)  # So by default one process makes all requests, and can bound them.
    devices = machine.accelerators(spec.device)
    on_host = 0 if all(loads_onto_device(model.info.spec) for model in job.models) else job.weight_bytes
    return {"batches": batches, "devices": devices, "threads": spec.threads, "weight_bytes": on_host}


def run_batches(
    pool: WorkerPool, job: Job, costs: Mapping[int, int], items_of: Callable[[int], Table], keep: Keep
) -> float:
    """Run the batches whose numbers `costs` has, and return the seconds from the first batch to the last."""
    for rank, loaded in enumerate(pool.wait_ready(job.describe())):
        for model, theirs in zip(job.models, loaded["models"], strict=True):
            _check_same_model(model.info, theirs, rank)
    start = time.perf_counter()
    with machine.threads(job.models[0].info.spec.threads):
        pool.run(job.run, costs, items_of, lambda number, outputs, loaded: keep(number, outputs, loaded["hardware"]))
    return time.perf_counter() - start


def _check_same_model(info: ModelInfo, loaded: Mapping[str, str], rank: int) -> None:
    if loaded["revision"] != info.revision:
        raise InputError(
            f"rank {rank} has other weights for {info.spec.source!r} than rank 0, so the scores would depend "
            "on the number of workers; leave its files as they are during the run, and load trained weights, or seed "
            "whatever is random, on every rank"
        )
    if loaded["dtype"] != info.dtype:
        raise InputError(
            f"rank {rank} runs {info.spec.source!r} in {loaded['dtype']}, and rank 0 in {info.dtype}; "
            "give every rank the same model, settings and versions"
        )
