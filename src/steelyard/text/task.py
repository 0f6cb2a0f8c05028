"""What every text task shares: its common options, and sequences of token ids as its items."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.models.protocol import ModelInfo
from steelyard.record.columns import Table, from_column, to_column
from steelyard.runner.options import option_field
from steelyard.runner.task import Examples, Items, Task
from steelyard.text import limits
from steelyard.text.tokens import pad

# On one core, 256 and 2,048 tokens are both slower. A GPU needs far more to be kept busy.
_CPU_TOKENS, _DEVICE_TOKENS = 512, 8192


class Window(NamedTuple):
    """One sequence for the model: a whole example, or a part of one.

    `scored` has the positions whose outputs count, for heads that have outputs at every position.
    """

    ids: Array
    segments: Array | None = None
    scored: Array | slice | None = None


@dataclass(frozen=True)
class Windows:
    """The sequences of one set.

    Attributes:
        examples: the example that each belongs to.
        get: gives the one at an index.
        sha256: a hash of the tokens.
        stride: the tokens between the starts of an example's windows, for the signature.
    """

    examples: Array
    lengths: Array
    get: Callable[[int], Window]
    sha256: str
    largest_id: int
    stride: int | None = None


@dataclass(frozen=True, kw_only=True)
class TextTask(Task):
    """A task whose model takes token ids."""

    text: str | int | None = option_field(None, "The column of texts, by its name or by its number from 1.", "COLUMN")
    max_length: int | None = option_field(
        None, "The most tokens in a sequence, or 0 for no limit. Default: the model's limit.", "TOKENS", positive=False
    )
    batch_tokens: int | None = option_field(
        None, "The most tokens in a batch. Default: 512, or 8192 on a GPU, and more for generate.", "TOKENS"
    )

    memory_options = ("batch_tokens", "max_length")

    def length_limit(self, info: ModelInfo) -> int | None:
        """Return the most tokens that a sequence may have."""
        if self.max_length is None:
            return limits.default_length(info.processor, limits.positions_of(info))
        return self.max_length if self.max_length > 0 else None

    def batch_budget(self, info: ModelInfo) -> int:
        """Return the most tokens that a batch of several sequences may have."""
        return self.batch_tokens or (_CPU_TOKENS if info.spec.device == "cpu" else _DEVICE_TOKENS)

    def make_items(self, windows: Windows, examples: Examples, info: ModelInfo) -> Items:
        """Return a set's sequences as items. Where padding might change an answer, each length is a bucket."""
        check_fit(windows.lengths, windows.largest_id, lambda at: examples.where(int(windows.examples[at])), info)
        causal = not self.head.labelled  # No position sees the padding after it, so any id will do.
        padded = causal or limits.pads_safely(info)
        pad_id = info.processor.pad_token_id if padded and not causal else 0
        budget = self.batch_budget(info)
        signature = {"batch_tokens": budget, "max_length": self.length_limit(info), "stride": windows.stride}
        return Items(
            examples=windows.examples,
            costs=windows.lengths,
            buckets=np.zeros_like(windows.lengths) if padded else windows.lengths,
            budget=budget,
            take=lambda indices: _collate(list(map(windows.get, indices.tolist())), pad_id),
            sha256=windows.sha256,
            signature={**signature, "padded": padded},
        )


@dataclass(frozen=True, kw_only=True)
class PromptTask(TextTask):
    """A task whose model continues a prompt, which is a column of texts or a template."""

    prompt: str | None = option_field(
        None,
        r"For choice and generate: the prompt, with {column} for a row's value and \n for a line break.",
        "TEMPLATE",
    )

    def __post_init__(self) -> None:
        if self.prompt is not None and self.text is not None:
            raise InputError(f"{option('prompt')} and {option('text')} both say what the prompt is; leave one out")


def stride_field() -> Any:
    """Declare a task's option `stride`."""
    return option_field(
        None, "For lm and ner: how far apart the windows of a long text start. Default: half a window.", "TOKENS"
    )


def check_fit(lengths: Array, largest_id: int, where: Callable[[int], str], info: ModelInfo) -> None:
    """Refuse sequences that would crash the model. `where` gives the place of one, by its index."""
    positions = limits.positions_of(info)
    shortest, longest = (where(int(at)) for at in (lengths.argmin(), lengths.argmax()))
    if lengths.min() == 0:
        raise InputError(f"{shortest}: the text is empty, and this model cannot run on no tokens; remove the row")
    if positions is not None and positions.hard and lengths.max() > positions.count:
        raise InputError(
            f"{longest}: {lengths.max()} tokens are more than the model's {positions.count} positions; "
            f"lower {option('max_length')}, or leave it out"
        )
    vocabulary = getattr(info.config, "vocab_size", None)
    if vocabulary is not None and largest_id >= vocabulary:
        raise InputError(
            f"the tokenizer gives token id {largest_id}, and {info.spec.source!r} knows only {vocabulary}; "
            "they do not belong together, so give the model its own tokenizer"
        )


def _collate(windows: list[Window], pad_id: int) -> Table:
    """Return sequences as a table of the model's inputs, padded on the right, and of the mask `scored`."""
    lengths = np.array([len(window.ids) for window in windows])
    arrays = {
        "input_ids": pad(np.concatenate([window.ids for window in windows]), lengths, pad_id),
        "attention_mask": pad(np.ones(1, np.int64), lengths, 0),
    }
    if segments := [window.segments for window in windows if window.segments is not None]:
        arrays["token_type_ids"] = pad(np.concatenate(segments), lengths, 0)
    if windows[0].scored is not None:
        arrays["scored"] = np.zeros(arrays["input_ids"].shape, np.int8)
        for row, window in zip(arrays["scored"], windows, strict=True):
            row[window.scored] = 1
    return pa.table({name: to_column(array) for name, array in arrays.items()})


def model_inputs(items: Table) -> dict[str, Array]:
    """Return the arrays in a batch of items that the model takes."""
    return {name: from_column(items[name])[0] for name in items.column_names if name != "scored"}


def scored_positions(items: Table) -> Array:
    """Return the mask of the positions in a batch of items whose outputs count."""
    return from_column(items["scored"])[0].astype(bool)


def example_texts(examples: Table) -> list[str]:
    """Return one text for each example, of which the record keeps a hash."""
    names = [name for name in ("text", "text_pair") if name in examples.column_names]
    rows = zip(*(examples[name].to_pylist() for name in names), strict=True)
    return ["\t".join(cell if isinstance(cell, str) else " ".join(cell or ()) for cell in row) for row in rows]
