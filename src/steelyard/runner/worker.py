"""What every process does with a model: load it, and run batches of items through it.

A worker reads no data and scores nothing, so it needs neither the files nor the start-up that scoring costs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from steelyard.errors import option
from steelyard.models import load_model, machine
from steelyard.models.protocol import Model, ModelInfo, ModelSpec
from steelyard.models.torch_module import wrap
from steelyard.record.columns import Table
from steelyard.runner.task import Task
from steelyard.tasks import task_class

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory")  # Only CUDA's error has a class of its own.


def run_batch(task: Task, model: Model, items: Table) -> Table:
    """Return the task's outputs for one batch."""
    try:
        with machine.threads(model.info.spec.threads):
            return task.predict(model, items)
    except RuntimeError as error:
        if not any(phrase in str(error) for phrase in _OUT_OF_MEMORY):
            raise
        options = " or ".join(map(option, (*task.memory_options, "workers")))
        raise MemoryError(f"in a batch of {len(items)}: lower {options}") from error


def make_job(task: Task, spec: ModelSpec) -> dict[str, Any]:
    """Return all that `load_job` needs, as plain JSON values."""
    return {"task": {"name": task.name, **task.options}, "spec": asdict(spec)}


def load_job(job: Mapping[str, Any], in_memory: tuple[Any, Any] | None = None) -> tuple[Callable[[Table], Table], Any]:
    """Load a job's model, or take this rank's own module and processor. Return its `predict` and its description."""
    task, spec = task_class(job["task"]["name"])(**job["task"]), ModelSpec(**job["spec"])
    if in_memory is None or not spec.in_memory:
        model = load_model(spec, task.head)
    else:
        device = "cpu" if spec.device == "cpu" else machine.choose_device(None, in_memory[0])
        model = wrap(*in_memory, replace(spec, device=device), task.head)
    return functools.partial(run_batch, task, model), describe(model.info)


def describe(info: ModelInfo) -> dict[str, str]:
    """Return what a process has loaded, and the hardware that it runs that on."""
    return {"revision": info.revision, "dtype": info.dtype, "hardware": machine.describe(info.spec.device)}
