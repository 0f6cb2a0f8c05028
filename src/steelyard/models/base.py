"""What the planner and the runner know of a model, whichever backend runs it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from steelyard.arrays.frameworks import Array

Head: TypeAlias = Literal["sequence", "token", "causal"]
Inputs: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True)
class ModelSpec:
    """How to load a model. It is all that another process needs to load the same one."""

    source: str
    head: Head
    dtype: str | None = None
    """A key of `variants.VARIANTS`. None is float32 for a checkpoint, and a model in memory as it is."""
    device: str = "cpu"
    """`cuda` stands for all GPUs: `machine.own_device` picks this process's."""
    threads: int = 1
    revision: str | None = None
    tokenizer: str | None = None
    """The name or folder to take the tokenizer from, if not the model's own."""
    trust_remote_code: bool = False
    autocast: str | None = None
    """The dtype of the `torch.autocast` to run in, if any."""
    fp32_precision: Mapping[str, str] | None = None
    """torch's setting of that name, for products and convolutions. None takes it from the process, once loaded."""


@dataclass(frozen=True)
class Positions:
    """How many tokens a model was built for. Past a table of positions it cannot run at all: that is `hard`."""

    count: int
    hard: bool


@dataclass(frozen=True)
class Split:
    """A language model in two parts, so that its logits, the largest thing it makes, need never exist all at once."""

    body: Callable[[Inputs, int], Any]
    """As `Model.forward`, but gives what the head would take."""
    head: Any
    """The `torch.nn.Linear` that makes the logits."""


@dataclass(frozen=True)
class Model:
    """A loaded model. A backend is a function from a `ModelSpec` to one of these."""

    spec: ModelSpec
    forward: Callable[[Inputs, int], Any]
    """Logits, as a tensor or an array, for `input_ids`, `attention_mask` and, if the tokenizer makes them,
    `token_type_ids` (int64, padded on the right). The second argument says that only so many of the last positions
    are needed, and the rest may be left off; 0 is all."""
    tokenizer: Any
    """Planning needs it, and running does not."""
    labels: tuple[str, ...]
    """The name of each output. A language model has none."""
    positions: Positions | None
    vocabulary: int | None
    """How many token ids the model has embeddings for."""
    pads: bool
    """Whether padding on the right is known to leave its answers as they are."""
    weight_bytes: int
    revision: str
    """The hub's commit, or a hash of the weights."""
    dtype: str
    """What it computes in, for the signature."""
    coarse: bool
    """Whether its arithmetic may have fewer bits than float32's, so that rounding explains larger differences."""
    quantised_share: float | None = None
    """The share of its non-embedding parameters that are quantised; None if the backend cannot tell."""
    multilabel: bool = False
    """Whether its configuration says that an example may have several labels."""
    module: Any = None
    """The torch module, if there is one."""
    held: bool = False
    """Whether the caller had it in memory, so that no other process can load it."""
    split: Split | None = None


def revision_of(files: Iterable[Path]) -> str:
    """The `Model.revision` of weights that are stored in these files."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"
