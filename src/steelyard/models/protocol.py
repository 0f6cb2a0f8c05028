"""The model protocol: all that the runner and the tasks know of a model, whichever backend runs it."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from steelyard.arrays import Array
from steelyard.arrays.frameworks import to_numpy, widen
from steelyard.errors import InputError, option
from steelyard.models.mapped_files import FileVersion

Arrays: TypeAlias = Mapping[str, Array]
Shapes: TypeAlias = Mapping[str, tuple[int | None, ...]]


@dataclass(frozen=True)
class Head:
    """What a task needs of a model, in transformers' terms. Backends go by this, and know no task.

    Attributes:
        auto_class: the class that loads a checkpoint, such as `AutoModelForImageClassification`.
        processor_class: the class that loads its tokenizer or processor, such as `AutoImageProcessor`.
        inputs: the names of the arrays that `forward` is given, in the order in which a module that calls them
            otherwise takes them.
        sample: makes a small batch of those from the processor, for trial runs.
        labelled: whether the last axis of the logits holds labels, rather than a vocabulary.
        axes: how many axes the logits have: 2 with a row for each item, and 3 with one for each position.
        processor_name: what messages call the processor.
        processor_files: the files by which a folder is known to hold a processor.
        graph_inputs: further names that an exported graph may give its inputs, each with the array that it means.
        extra: the extra that installs what the task needs.
    """

    auto_class: str
    processor_class: str
    inputs: tuple[str, ...]
    sample: Callable[[Any], Arrays]
    labelled: bool = True
    axes: int = 2
    processor_name: str = "processor"
    processor_files: tuple[str, ...] = ("preprocessor_config.json", "processor_config.json")
    graph_inputs: Mapping[str, str] = field(default_factory=dict)
    extra: str = "text"

    def auto_class_for(self, config: Any) -> str:
        """Return the class that loads a checkpoint with this configuration. A task may take several kinds of model."""
        return self.auto_class

    def check_architectures(self, source: str, architectures: Sequence[str], config: Any) -> None:
        """Refuse a transformers model that was built for another task, even if its weights happen to fit."""

    def check_processor(self, processor: Any, source: str | None = None) -> None:
        """Refuse a processor that the task cannot use. `source` is where it was loaded from, if it was."""

    def calling(self, module: Any) -> contextlib.AbstractContextManager[None]:
        """Return the context in which a torch module can be called on a batch. It leaves the module as it was."""
        return contextlib.nullcontext()

    def run_graph(self, run: Callable[[Arrays], Array], arrays: Arrays, info: ModelInfo) -> Array:
        """Return the logits of an exported graph. A head may first fit the arrays to the graph's `input_shapes`."""
        return run(arrays)


@dataclass(frozen=True)
class ModelSpec:
    """How to load a model. With a `Head`, it is all that another process needs to load the same one.

    Attributes:
        source: a name on the hub, a folder, a file, or `module:function`.
        dtype: the name of a variant. None is float32 for a checkpoint, and leaves a quantised one, or a model in
            memory, as it is.
        device: `cuda` stands for all GPUs, of which each process picks its own.
        tokenizer: the name or folder to take the tokenizer or processor from, if not the model's own.
        autocast: the dtype of the `torch.autocast` to run in, if any.
        fp32_precision: torch's setting of that name. None takes it from the process.
        in_memory: whether the model is the caller's own object, which no other process can load.
        resident: whether a worker keeps it loaded from one job to the next.
        server_model, server_requests, timeout: for a server, the name of its model, the most requests at a time, and
            the seconds that a reply may take.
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
    in_memory: bool = False
    resident: bool = False
    server_model: str | None = None
    server_requests: int = 8
    timeout: float = 600


@dataclass(frozen=True)
class ModelInfo:
    """What is known of a loaded model without running it again.

    Attributes:
        processor: its tokenizer or processor.
        config: its transformers configuration, if it is one of transformers' models or an export of one.
        labels: the name of each output, if its head has labels.
        revision: the hub's commit, or a hash of the weights.
        dtype: what it computes in, for the signature.
        weight_bytes: the memory that loading its weights takes, with any that they are converted from.
        stored_bytes: the room that they take as they are shipped, where that is less.
        low_precision: whether its arithmetic may have fewer bits than float32's.
        multilabel: whether its configuration says that an example may have several labels.
        quantised_share: the share of its non-embedding parameters that are quantised, if the backend can tell.
        module: the torch module, if there is one.
        mapped_files: the files whose pages are its weights, as they were when it was loaded.
        input_shapes: for an exported graph, the shape of each array that it takes, with None for any size.
        is_server: whether it is a server, which has no logits and may have no `processor`.
        top_tokens: if only its likeliest tokens are seen at each position, how many.
        warnings: what the reader of any of its results should know.
    """

    spec: ModelSpec
    head: Head
    processor: Any
    config: Any
    labels: tuple[str, ...]
    revision: str
    dtype: str
    weight_bytes: int
    stored_bytes: int | None = None
    low_precision: bool = False
    multilabel: bool = False
    quantised_share: float | None = None
    module: Any = None
    mapped_files: tuple[FileVersion, ...] = ()
    input_shapes: Shapes | None = None
    is_server: bool = False
    top_tokens: int | None = None
    warnings: tuple[str, ...] = ()

    def check_files(self) -> None:
        """Refuse what the model has just computed if its weights were overwritten meanwhile."""
        for file in self.mapped_files:
            file.check()

    @property
    def is_seq2seq(self) -> bool:
        """Whether it has an encoder and a decoder. A wrapper, such as an adapter, shows its model's configuration."""
        return bool(getattr(self.config or getattr(self.module, "config", None), "is_encoder_decoder", False))


@dataclass(frozen=True)
class SplitModel:
    """A model in two parts, so that logits over a large vocabulary need never exist all at once.

    Attributes:
        body: takes the arrays of `Model.forward`, and returns the hidden states.
        output_layer: the `torch.nn.Linear` that turns those into the logits.
    """

    body: Callable[[Arrays], Any]
    output_layer: Any


@dataclass(frozen=True)
class Decoding:
    """How tokens are chosen, and when to end. Nothing else applies, whatever a checkpoint's own settings say.

    Attributes:
        stop: texts that end a generation, and are not part of it.
        temperature: 0 takes the likeliest token, and anything above samples.
        top_p: sampling draws from the fewest of the likeliest tokens that together have this probability.
    """

    max_new_tokens: int
    stop: tuple[str, ...] = ()
    temperature: float = 0.0
    top_p: float = 1.0

    def before_stop(self, text: str) -> str:
        """Return a text up to the first of the stop strings in it."""
        return text[: min((text.index(stop) for stop in self.stop if stop in text), default=None)]


@dataclass(frozen=True)
class Generation:
    """What a model wrote after one prompt.

    Attributes:
        tokens: the new token ids, with the end token or the tokens of the stop string that ended them. A server
            tells only how many there are, and each is then -1.
        text: their text, without special tokens, and cut before the first stop string.
        hit_limit: whether `max_new_tokens` ended it, rather than an end token or a stop string.
        has_nan: whether the logits at some step were not numbers, so that the text means nothing.
    """

    tokens: tuple[int, ...]
    text: str
    hit_limit: bool
    has_nan: bool = False


@dataclass(frozen=True)
class Trace:
    """The tokens that a model chose greedily after one prompt and, if they can be seen, its logits at each step."""

    tokens: tuple[int, ...]
    logits: Array | None = None


class TopTokens(NamedTuple):
    """What a server tells of its predictions, with a row for each position.

    Attributes:
        ids, log_probabilities: those of its likeliest tokens, in order. A short row ends in -1 and minus infinity.
        of_targets: the log-probability of the token that the text has there.
    """

    ids: Array
    log_probabilities: Array
    of_targets: Array


class Model(ABC):
    """A loaded model, which runs as its authors wrote it. A backend is a module whose `load(spec, head)` gives one."""

    info: ModelInfo

    @abstractmethod
    def forward(self, **arrays: Any) -> Mapping[str, Any]:
        """Run one batch, and return its outputs by name, such as `logits`, as tensors or arrays.

        Floats are cast to the model's dtype. A keyword that is not among the head's `inputs`, such as
        `logits_to_keep`, is a hint: a model that does not take it runs without it.
        """

    def generate(self, prompts: Sequence[Array], decoding: Decoding, seeds: Sequence[int]) -> list[Generation]:
        """Continue each prompt, which is token ids without padding. A prompt's seed alone decides its random draws."""
        raise InputError(
            f"{self.info.spec.source!r} cannot generate text; give a transformers checkpoint, a module:function or a "
            "server"
        )

    def trace(self, prompts: Sequence[Array], count: int) -> list[Trace]:
        """Decode up to `count` tokens after each prompt, through the cache and the code that serve the model."""
        return [Trace(each.tokens) for each in self.generate(prompts, Decoding(count), [0] * len(prompts))]

    def read(self, prompt: Array, tokens: Sequence[int]) -> Array:
        """Return a row of logits for each of the tokens that follow a prompt, from one pass without a cache.

        A model that has no logits may return the token that it finds likeliest at each of those places.
        """
        ids = np.array([[*prompt, *tokens[:-1]]], np.int64)
        logits = self.forward(input_ids=ids, attention_mask=np.ones_like(ids), logits_to_keep=len(tokens))["logits"]
        return widen(to_numpy(logits[0, -len(tokens) :]))

    def top_tokens(self, sequences: Sequence[Array], firsts: Sequence[int]) -> TopTokens:
        """Return a server's predictions for the tokens of each sequence, from its place in `firsts` on."""
        raise NotImplementedError

    def fingerprint(self) -> dict[str, Any]:
        """Return a server's `text` and `log_probabilities` for a fixed prompt, which stand for its weights."""
        raise NotImplementedError

    def split(self) -> SplitModel | None:
        """Return the model's body and output layer, if calling them apart is proved to give its logits."""
        return None


def wrong_shape(model: Model, logits: Any, expected: str) -> InputError:
    """Return the error for logits that do not have the shape which the task needs."""
    return InputError(
        f"{model.info.spec.source!r} returned logits of shape {tuple(logits.shape)}, and the task needs {expected}; "
        f"check {option('task')}, and what its forward returns"
    )
