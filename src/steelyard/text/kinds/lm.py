"""Perplexity of a language model, over sliding windows. A text file is one document; a table has one a row."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steelyard.arrays.frameworks import Array
from steelyard.errors import InputError
from steelyard.files.reader import is_table
from steelyard.files.source import Source, content_hash
from steelyard.models.base import Head, Model
from steelyard.runner.settings import Settings
from steelyard.text.kinds.base import (
    Encoding,
    Examples,
    Judged,
    Piece,
    Sheet,
    check_lengths,
    length_limit,
    with_columns,
)
from steelyard.text.kinds.columns import find_columns
from steelyard.text.long_text import BLOCK_CHARACTERS, TokenFile, stream_tokens
from steelyard.text.special_tokens import Frame, find_frame, framed, unscored_bytes
from steelyard.text.tasks import Task
from steelyard.text.tokens import length_statistics

HEAD: Head = "causal"
_SHOWN_CHARACTERS = 200
_OPENING_CHARACTERS = 1024  # enough to hold any first token
_SHORT_AT_ONCE = 64


def more_metrics(scheme: Mapping[str, Any]) -> Sequence[Any]:
    """The same loss in two other units."""
    return ("bits_per_byte", "cross_entropy")


def read(task: Task, sources: Sequence[Source], settings: Settings) -> Examples:
    """A file is a table if its suffix or its format says so, or a column is named."""
    if is_table(sources[0]) or settings.text is not None or settings.by:
        columns = find_columns(task, sources, settings)
        return columns.examples(columns.text.strings())
    kept = sources[: settings.limit]
    openings = [next(_blocks(source), "")[:_SHOWN_CHARACTERS] for source in kept]
    warnings = [warning for source in kept for warning in source.warnings]
    if settings.limit is not None and len(sources) == 1:
        warnings.append(f"--limit counts documents, and {sources[0].name} is one: all of it is scored")
    table = pa.table({"text": openings, "sha256": [source.sha256() for source in kept]})
    return Examples(table, content_hash(sources), {}, lambda row: kept[row].name, warnings=warnings, document=kept)


def _cut(text: str) -> Iterator[str]:
    return (text[start : start + BLOCK_CHARACTERS] for start in range(0, len(text), BLOCK_CHARACTERS))


def _blocks(source: Source) -> Iterator[str]:
    """A file's text, with Windows line ends read as plain ones."""
    for start, end in source.blocks():
        yield from _cut(source.text[start:end].decode().replace("\r\n", "\n"))


def match(task: Task, labels: Mapping[str, str], model: Model, settings: Settings) -> dict[str, Any]:
    """There are no labels to match."""
    return {}


def _tokenize_rows(tokenizer: Any, texts: Any) -> Iterator[Iterable[Array]]:
    """Each row's tokens, in parts. Short rows are encoded many at a time."""
    for start in range(0, len(texts), _SHORT_AT_ONCE):
        rows = texts[start : start + _SHORT_AT_ONCE].to_pylist()
        short = [text if len(text) <= BLOCK_CHARACTERS else "" for text in rows]
        for text, ids in zip(rows, tokenizer(short, add_special_tokens=False, verbose=False)["input_ids"], strict=True):
            yield [np.array(ids, np.int32)] if len(text) <= BLOCK_CHARACTERS else stream_tokens(tokenizer, _cut(text))


def _scored_bytes(examples: Examples, tokenizer: Any, frame: Frame) -> Array:
    """The size of the text that each document's scored tokens cover."""
    if examples.document:
        sizes = np.array([sum(len(block.encode()) for block in _blocks(source)) for source in examples.document])
        openings = (next(_blocks(source), "")[:_OPENING_CHARACTERS] for source in examples.document)
    else:
        sizes = pc.binary_length(examples.table["text"]).to_numpy()
        openings = (text.as_py() for text in pc.utf8_slice_codeunits(examples.table["text"], 0, _OPENING_CHARACTERS))
    covered: Array = sizes - np.array([unscored_bytes(tokenizer, opening, frame) for opening in openings])
    return covered


def encode(examples: Examples, model: Model, scheme: Mapping[str, Any], settings: Settings) -> Encoding:
    """Windows start every `stride` tokens. Each token but a document's first is scored in the first that reaches it.

    Start tokens take the first places of every window, since a model that was trained with them fails without.
    """
    limit, frame = length_limit(model, settings), find_frame(model.tokenizer, start_token=settings.start_token)
    given = max(len(frame.start), 1)
    if limit is None and settings.max_length is None:
        raise InputError(f"{model.spec.source!r} states no length limit; give the length of a window with --max-length")
    stride = settings.stride or (limit or 2) // 2
    if limit is not None and not 0 < stride <= limit - given:
        raise InputError(
            f"--stride ({stride}) must be less than --max-length ({limit}) by {given} or more, and at least 1, "
            "so that the first token scored in a window has one before it"
        )
    if examples.document:
        documents: Iterable[Iterable[Array]] = (stream_tokens(model.tokenizer, _blocks(s)) for s in examples.document)
    else:
        documents = _tokenize_rows(model.tokenizer, examples.table["text"])
    tokens, bounds = TokenFile(), [0]
    for document in documents:
        for ids in framed(document, frame):
            tokens.append(ids)
        bounds.append(tokens.count)
    counts = np.diff(bounds)
    width = limit or int(counts.max())
    windows = np.where(counts > given, 1 + -(-np.maximum(counts - width, 0) // stride), 0)
    if not windows.any():
        raise InputError(
            f"{examples.where(0)}: no document has two tokens, so there is nothing to predict; give a longer text"
        )
    owners = np.repeat(np.arange(len(counts)), windows)
    offsets = (np.arange(len(owners)) - (np.cumsum(windows) - windows)[owners]) * stride
    lengths = np.minimum(width, counts[owners] - offsets)
    check_lengths(model, lengths, lambda index: examples.where(int(owners[index])))

    def piece(index: int) -> Piece:
        length, offset = int(lengths[index]), int(offsets[index])
        ids = tokens.read(bounds[owners[index]] + offset, length).copy()
        ids[: len(frame.start)] = frame.start
        return Piece(ids, scored=slice(width - stride if offset else given, length))

    scored = np.maximum(counts - given, 0)
    sizes = np.where(scored > 0, _scored_bytes(examples, model.tokenizer, frame), 0)
    if frame.start:  # the same tokens make other windows without them
        tokens.sha256.update(repr(frame.start).encode())
    details = {
        "columns": examples.columns,
        "max_length": limit,
        "stride": stride if limit else None,
        "truncated": 0,
        "tokens": int(scored.sum()),
        "bytes": int(sizes.sum()),
        "start_tokens": model.tokenizer.convert_ids_to_tokens(list(frame.start)),
        "end_tokens": model.tokenizer.convert_ids_to_tokens(list(frame.end)),
        "windows": len(owners),
        "lengths": length_statistics(counts),
    }
    table = with_columns(examples.table, windows=windows, tokens=scored, bytes=sizes)
    sheet = Sheet(table, details, examples.warnings, len(owners))
    return Encoding(sheet, lengths, piece, tokens.sha256.hexdigest(), tokens.largest)


def output_rows(table: Any) -> Array:
    """One for each window."""
    counts: Array = table["windows"].to_numpy()
    return counts


def judge(table: Any, outputs: Array, scheme: Mapping[str, Any]) -> Judged:
    """`outputs` has the summed loss of every window of every document, in order."""
    spans = itertools.pairwise(np.concatenate([[0], np.cumsum(output_rows(table))]))
    losses = np.array([math.fsum(outputs[start:end]) for start, end in spans])
    counts = {name: table[name].to_numpy() for name in ("tokens", "bytes")}
    return Judged({"values": losses, **counts}, {**counts, "loss_sum": losses})
