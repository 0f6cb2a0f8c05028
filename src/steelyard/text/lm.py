"""The task `lm`: perplexity over sliding windows. A text file is one document, and a table has one a row."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.files.reader import is_table
from steelyard.files.sets import File, open_sources
from steelyard.files.source import Source, content_hash
from steelyard.models.protocol import Model, ModelInfo
from steelyard.record.columns import Column, Table, from_column, to_column
from steelyard.record.rows import offsets_of
from steelyard.runner.metric_inputs import MetricInputs
from steelyard.runner.options import option_field
from steelyard.runner.task import EncodedSet, Examples, Items, Selection, with_columns
from steelyard.text.causality import check_causal
from steelyard.text.columns import TEXT_NAMES, ColumnNames, find_columns
from steelyard.text.every_token import EveryToken
from steelyard.text.heads import CAUSAL_HEAD
from steelyard.text.long_text import BLOCK_CHARACTERS, TokenFile, stream_tokens
from steelyard.text.losses import summed_losses
from steelyard.text.special_tokens import SpecialTokens, add_special_tokens, find_special_tokens, unscored_bytes
from steelyard.text.task import TextTask, Window, Windows, example_texts, model_inputs, scored_positions, stride_field
from steelyard.text.tokens import bare_ids, length_statistics

_COLUMNS = ColumnNames((*TEXT_NAMES, "document"))
_SHOWN_CHARACTERS = 200
_OPENING_CHARACTERS = 1024  # enough to hold any first token
_SHORT_AT_ONCE = 64


@dataclass(frozen=True, kw_only=True)
class LanguageModelling(TextTask):
    """The loss of a causal language model. Each token is scored once, in the first window that reaches it."""

    stride: int | None = stride_field()
    start_token: bool = option_field(False, "For lm: begin every window with the start token.")

    head = CAUSAL_HEAD
    needs_target = False
    scores_windows = True

    @property
    def official_metrics(self) -> Sequence[str]:
        return ("perplexity",)

    def default_metrics(self, label_mapping: Mapping[str, Any]) -> Sequence[str]:
        return (*self.official_metrics, "bits_per_byte", "cross_entropy")

    def read(self, files: Sequence[File], selection: Selection) -> Examples:
        """Read a set. A file is a table if its suffix or its format says so, or if a column is named."""
        sources = open_sources(files, selection.reading.get("encoding"))
        if is_table(sources[0]) or self.text is not None or selection.by:
            columns = find_columns(self, _COLUMNS, sources, selection)
            return columns.examples(columns.text.strings())
        kept = sources[: selection.limit]
        openings = [next(_blocks(source), "")[:_SHOWN_CHARACTERS] for source in kept]
        warnings = [warning for source in kept for warning in source.warnings]
        if selection.limit is not None and len(sources) == 1:
            warnings.append(f"{option('limit')} counts documents, and {sources[0].name} is one: all of it is scored")
        table = pa.table({"text": openings, "sha256": [source.sha256() for source in kept]})
        return Examples(table, content_hash(sources), {}, lambda row: kept[row].name, warnings=warnings, source=kept)

    def check_model(self, model: Model) -> None:
        check_causal(model)

    def prepare(
        self, examples: Examples, model_info: ModelInfo, label_mapping: Mapping[str, Any]
    ) -> tuple[EncodedSet, Items]:
        """Cut each document into windows that start every `stride` tokens.

        Start tokens take the first places of every window, since a model that was trained with them fails without.
        """
        tokenizer = model_info.processor
        special = find_special_tokens(tokenizer, start_token=self.start_token)
        given = max(len(special.start), 1)
        limit, stride = self._window_size(model_info, given)
        tokens, bounds = _tokenize_documents(examples, tokenizer, special)
        counts = np.diff(bounds)
        width = limit or int(counts.max())
        per_document = np.where(counts > given, 1 + -(-np.maximum(counts - width, 0) // stride), 0)
        if not per_document.any():
            raise InputError(
                f"{examples.where(0)}: no document has two tokens, so there is nothing to predict; give a longer text"
            )
        owners = np.repeat(np.arange(len(counts)), per_document)
        offsets = (np.arange(len(owners)) - (np.cumsum(per_document) - per_document)[owners]) * stride
        lengths = np.minimum(width, counts[owners] - offsets)

        def window(index: int) -> Window:
            length, offset = int(lengths[index]), int(offsets[index])
            ids = tokens.read(bounds[owners[index]] + offset, length).copy()
            ids[: len(special.start)] = special.start
            return Window(ids, scored=slice(width - stride if offset else given, length))

        if special.start:  # The same tokens make other windows without them.
            tokens.sha256.update(repr(special.start).encode())
        windows = Windows(owners, lengths, window, tokens.sha256.hexdigest(), tokens.largest, stride if limit else None)
        scored = np.maximum(counts - given, 0)
        sizes = np.where(scored > 0, _scored_bytes(examples, tokenizer, special), 0)
        details = {
            "max_length": limit,
            "stride": windows.stride,
            "truncated": 0,
            "tokens": int(scored.sum()),
            "bytes": int(sizes.sum()),
            "start_tokens": tokenizer.convert_ids_to_tokens(list(special.start)),
            "end_tokens": tokenizer.convert_ids_to_tokens(list(special.end)),
            "windows": len(owners),
            "lengths": length_statistics(counts),
        }
        of_windows = _window_sizes(windows, tokenizer, scored, sizes)
        table = with_columns(examples.table, tokens=scored, bytes=sizes, **of_windows)
        return EncodedSet(table, details), self.make_items(windows, examples, model_info)

    def _window_size(self, info: ModelInfo, given: int) -> tuple[int | None, int]:
        """Return the length of a window, or None for no limit, and the stride. A window opens with `given` tokens."""
        limit = self.length_limit(info)
        if limit is None and self.max_length is None:
            raise InputError(
                f"{info.spec.source!r} states no length limit; give the length of a window with {option('max_length')}"
            )
        stride = self.stride or (limit or 2) // 2
        if limit is not None and not 0 < stride <= limit - given:
            raise InputError(
                f"{option('stride', stride)} must be less than {option('max_length', limit)} by {given} or more, and "
                "at least 1, so that the first token scored in a window has one before it"
            )
        return limit, stride

    def predict(self, model: Model, items: Table) -> Table:
        """Return the summed loss of each window."""
        return pa.table({"loss": to_column(summed_losses(model, model_inputs(items), scored_positions(items)))})

    def to_metric_inputs(self, examples: Table, outputs: Table, label_mapping: Mapping[str, Any]) -> MetricInputs:
        by_window, owners = (from_column(outputs[name])[0] for name in ("loss", "example"))
        offsets = np.searchsorted(owners, np.arange(len(examples) + 1))
        losses = np.array([math.fsum(by_window[start:end]) for start, end in itertools.pairwise(offsets)])
        counts = {name: examples[name].to_numpy() for name in ("tokens", "bytes")}
        inputs = example_texts(examples)
        if "sha256" in examples.column_names:  # The table has only the opening of a text file.
            inputs = [digest or text for digest, text in zip(examples["sha256"].to_pylist(), inputs, strict=True)]
        predictions = pa.table({"text": examples["text"], **counts, "loss_sum": losses})
        fields, windows = {"values": losses, **counts, "inputs": inputs}, _of_windows(examples, by_window, offsets)
        return MetricInputs(fields, predictions=predictions, windows=windows)

    def of_windows(self, examples: Table, chosen: Array) -> Table:
        owners = pc.list_parent_indices(examples["window_tokens"]).to_numpy()[chosen]
        offsets = offsets_of(np.bincount(owners, minlength=len(examples)))
        columns: dict[str, Any] = {}
        for name in ("tokens", "bytes"):
            sizes = from_column(examples[f"window_{name}"])[0][chosen]
            sums = np.bincount(owners, sizes, len(examples)).round().astype(np.int64)
            columns |= {name: sums, f"window_{name}": to_column(sizes, offsets)}
        return with_columns(examples, **columns)

    def decoding_prompts(self, items: Table, length: int) -> list[Array]:
        """Return the opening of each window."""
        arrays = model_inputs(items)
        rows = zip(arrays["input_ids"], arrays["attention_mask"], strict=True)
        return [ids[: min(length, mask.sum())] for ids, mask in rows]

    def placeholder_outputs(self, examples: Table, model_info: ModelInfo) -> Table:
        return pa.table({"loss": to_column(np.zeros(len(examples)))})

    def paired_pass(self) -> EveryToken:
        return EveryToken()


def _window_sizes(windows: Windows, tokenizer: Any, tokens: Array, sizes: Array) -> dict[str, Column]:
    """Return for each document, of so many scored `tokens` and bytes, lists of how many of them each window has.

    Decoding may not give a text back exactly, so a document's bytes are shared out by the lengths of decoded windows.
    """
    owners, counts = windows.examples, np.bincount(windows.examples, minlength=len(tokens))
    scored, decoded = tokens[owners].astype(np.int32), np.ones(len(owners))
    for index in np.flatnonzero(counts[owners] > 1):
        window = windows.get(int(index))
        ids = window.ids[window.scored].tolist()
        text = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        scored[index], decoded[index] = len(ids), len(text.encode()) or 1
    shares, offsets = decoded / np.bincount(owners, decoded)[owners], offsets_of(counts)
    return {"window_tokens": to_column(scored, offsets), "window_bytes": to_column(shares * sizes[owners], offsets)}


def _of_windows(examples: Table, losses: Array, offsets: Array) -> dict[str, Column]:
    """Return each document's lists of its windows' sums, if the examples tell the windows that these losses are of."""
    if "window_tokens" not in examples.column_names or len(from_column(examples["window_tokens"])[0]) != len(losses):
        return {}
    return {"loss": to_column(losses, offsets), "tokens": examples["window_tokens"], "bytes": examples["window_bytes"]}


def _tokenize_documents(examples: Examples, tokenizer: Any, special: SpecialTokens) -> tuple[TokenFile, list[int]]:
    """Return the tokens of all documents, with where each document starts and where the last one ends."""
    if examples.source:
        documents: Iterable[Iterable[Array]] = (stream_tokens(tokenizer, _blocks(file)) for file in examples.source)
    else:
        documents = _tokenize_rows(tokenizer, examples.table["text"])
    tokens, bounds = TokenFile(), [0]
    for document in documents:
        for ids in add_special_tokens(document, special):
            tokens.append(ids)
        bounds.append(tokens.count)
    return tokens, bounds


def _cut(text: str) -> Iterator[str]:
    return (text[start : start + BLOCK_CHARACTERS] for start in range(0, len(text), BLOCK_CHARACTERS))


def _blocks(source: Source) -> Iterator[str]:
    """Yield a file's text, with Windows line ends read as plain ones."""
    for block in source.block_texts():
        yield from _cut(block.decode().replace("\r\n", "\n"))


def _tokenize_rows(tokenizer: Any, texts: Any) -> Iterator[Iterable[Array]]:
    """Yield each row's tokens, in parts. Short rows are encoded many at a time."""
    for start in range(0, len(texts), _SHORT_AT_ONCE):
        rows = texts[start : start + _SHORT_AT_ONCE].to_pylist()
        short = [text if len(text) <= BLOCK_CHARACTERS else "" for text in rows]
        for text, ids in zip(rows, bare_ids(tokenizer, short), strict=True):
            yield [np.array(ids, np.int32)] if len(text) <= BLOCK_CHARACTERS else stream_tokens(tokenizer, _cut(text))


def _scored_bytes(examples: Examples, tokenizer: Any, special: SpecialTokens) -> Array:
    """Return the size of the text that each document's scored tokens cover."""
    if examples.source:
        sizes = np.array([sum(len(block.encode()) for block in _blocks(source)) for source in examples.source])
        openings = (next(_blocks(source), "")[:_OPENING_CHARACTERS] for source in examples.source)
    else:
        sizes = pc.binary_length(examples.table["text"]).to_numpy()
        openings = (text.as_py() for text in pc.utf8_slice_codeunits(examples.table["text"], 0, _OPENING_CHARACTERS))
    covered: Array = sizes - np.array([unscored_bytes(tokenizer, opening, special) for opening in openings])
    return covered
