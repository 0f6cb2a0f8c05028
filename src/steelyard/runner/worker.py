"""What every process does with a model: load it, and run batches of items through it.

A worker reads no data and scores nothing, so it needs neither the files nor the start-up that scoring costs.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from steelyard.errors import option
from steelyard.models import load_model, machine
from steelyard.models.protocol import Model, ModelSpec
from steelyard.models.torch_module import wrap
from steelyard.models.turns import OutputLayerOnly
from steelyard.record.columns import Table
from steelyard.runner import heap
from steelyard.runner.task import Task
from steelyard.tasks import task_class

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory")  # Only CUDA's error has a class of its own.
_RESIDENT: dict[str, Model] = {}
"""The models that this worker keeps between jobs, by their specs."""


@dataclass(frozen=True)
class Job:
    """What is done with each batch.

    Attributes:
        step: "predict" runs one model. The others are of the task's paired pass: "compare" runs a baseline and a
            candidate. If those take turns, "store" runs the baseline's body, and then "compare_stored" runs its output
            layer and the candidate.
    """

    task: Task
    models: tuple[Model, ...]
    step: Literal["predict", "compare", "store", "compare_stored"] = "predict"

    def run(self, items: Table) -> Table:
        """Return the outputs for one batch."""
        try:
            with machine.threads(self.models[0].info.spec.threads):
                outputs = self._outputs(items)
        except RuntimeError as error:
            if not any(phrase in str(error) for phrase in _OUT_OF_MEMORY):
                raise
            options = " or ".join(map(option, (*self.task.memory_options, "workers")))
            raise MemoryError(f"in a batch of {len(items)}: lower {options}") from error
        for model in self.models:
            model.info.check_files()
        if self.models[0].info.spec.device == "cpu":
            heap.trim_now_and_then()
        return outputs

    def _outputs(self, items: Table) -> Table:
        paired, first = self.task.paired_pass(), self.models[0]
        if paired is None or self.step == "predict":
            return self.task.predict(first, items)
        if self.step == "store":
            return paired.hidden_states(first, items)
        return paired.predict(first, self.models[1], items)

    @property
    def weight_bytes(self) -> int:
        """The memory that a process needs for the weights."""
        sizes = [model.info.weight_bytes for model in self.models]
        return max(sizes) if self.step == "compare_stored" else sum(sizes)

    def to_json(self) -> dict[str, Any]:
        """Return all that `load_job` needs, as plain JSON values."""
        specs = [asdict(model.info.spec) for model in self.models]
        return {"task": {"name": self.task.name, **self.task.options}, "specs": specs, "step": self.step}

    def describe(self) -> dict[str, Any]:
        """Return what this process has loaded, and the hardware that it runs that on."""
        infos = [model.info for model in self.models]
        models = [{"revision": info.revision, "dtype": info.dtype} for info in infos]
        return {"models": models, "hardware": machine.describe(infos[0].spec.device)}


def run_batch(task: Task, model: Model, items: Table) -> Table:
    """Return the task's outputs for one batch."""
    return Job(task, (model,)).run(items)


def reset_after_fork() -> None:
    """Give a forked worker what a new interpreter would have: one thread in torch, and its own random seeds."""
    import torch

    torch.set_num_threads(1)
    torch.default_generator.seed()
    np.random.seed()


def _load(spec: ModelSpec, task: Task) -> Model:
    model = _RESIDENT.get(repr(spec)) or load_model(spec, task.head)
    if spec.resident:
        _RESIDENT[repr(spec)] = model
    return model


def _on_own_device(spec: ModelSpec, asked: str | None, module: Any) -> ModelSpec:
    """Return rank 0's spec with the device that this rank asked for, such as `cuda:3` where rank 0 has `cuda:0`."""
    if asked is None or spec.device == "cpu":
        return spec
    return replace(spec, device=machine.choose_device(asked, module if spec.in_memory else None))


def load_job(
    job: Mapping[str, Any], in_memory: tuple[Any, Any] | None = None, device: str | None = None
) -> tuple[Callable[[Table], Table], Any]:
    """Load a job's models, or take this rank's own module and processor. Return its `run` and its description.

    A rank of a group gives its own option `device`. A local worker has none, and takes rank 0's.
    """
    task, module = task_class(job["task"]["name"])(**job["task"]), in_memory[0] if in_memory else None
    first, *others = (_on_own_device(ModelSpec(**spec), device, module) for spec in job["specs"])
    gc.collect()  # The last job's models must not take memory beside these.
    model = wrap(*in_memory, first, task.head) if in_memory and first.in_memory else _load(first, task)
    if job["step"] == "compare_stored":
        model = OutputLayerOnly(model)
        gc.collect()
    loaded = Job(task, (model, *(_load(spec, task) for spec in others)), job["step"])
    return loaded.run, loaded.describe()
