"""The model protocol: all that the runner and the tasks know of a model, whichever backend runs it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from steelyard.arrays import Array


@dataclass(frozen=True)
class Head:
    """What a task needs of a model, in transformers' terms. Backends go by this, and know no task.

    Attributes:
        auto_class: the class that loads a checkpoint, such as `AutoModelForImageClassification`.
        processor_class: the class that loads its tokenizer or processor, such as `AutoTokenizer`.
        inputs: the names of the arrays that `forward` is given, in the order in which a module that calls them
            otherwise takes them.
        sample: makes a small batch of those from the processor, for trial runs.
        labelled: whether the last axis of the logits holds labels, rather than a vocabulary.
    """

    auto_class: str
    processor_class: str
    inputs: tuple[str, ...]
    sample: Callable[[Any], Mapping[str, Array]]
    labelled: bool = True


@dataclass(frozen=True)
class ModelSpec:
    """How to load a model. With a `Head`, it is all that another process needs to load the same one.

    Attributes:
        source: a name on the hub, a folder, a file, or `module:function`.
        dtype: the name of a variant. None is float32 for a checkpoint, and leaves a model in memory as it is.
        device: `cuda` stands for all GPUs, of which each process picks its own.
        tokenizer: the name or folder to take the tokenizer or processor from, if not the model's own.
        autocast: the dtype of the `torch.autocast` to run in, if any.
        fp32_precision: torch's setting of that name. None takes it from the process.
    """

    source: str
    dtype: str | None = None
    device: str = "cpu"
    threads: int = 1
    revision: str | None = None
    tokenizer: str | None = None
    trust_remote_code: bool = False
    autocast: str | None = None
    fp32_precision: Mapping[str, str] | None = None


@dataclass(frozen=True)
class ModelInfo:
    """What is known of a loaded model without running it again.

    Attributes:
        processor: its tokenizer or processor.
        config: its transformers configuration, if it has one.
        labels: the name of each output, if its head has labels.
        revision: the hub's commit, or a hash of the weights.
        dtype: what it computes in, for the signature.
        quantised_share: the share of its non-embedding parameters that are quantised, if the backend can tell.
        module: the torch module, if there is one.
    """

    spec: ModelSpec
    processor: Any
    config: Any
    labels: tuple[str, ...]
    revision: str
    dtype: str
    weight_bytes: int
    quantised_share: float | None = None
    module: Any = None


class Model(ABC):
    """A loaded model, which runs as its authors wrote it. A backend is a module whose `load(spec, head)` gives one."""

    info: ModelInfo

    @abstractmethod
    def forward(self, **arrays: Array) -> Mapping[str, Any]:
        """Run one batch, and return its outputs by name, such as `logits`, as tensors or arrays."""
