"""A tag for each word, scored by spans. A word takes the tag of its first piece."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steelyard.arrays.frameworks import Array
from steelyard.errors import InputError
from steelyard.files import read_conll
from steelyard.files.conll import looks_like_conll
from steelyard.files.source import Source
from steelyard.files.spellings import listed
from steelyard.metrics.spans.statistics import is_tag
from steelyard.models.base import Head, Model
from steelyard.runner.settings import NO_COLUMN, Settings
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
from steelyard.text.tags import match_tags
from steelyard.text.tasks import Task
from steelyard.text.tokens import ABSENT, Tokens, check_room, tokenize

HEAD: Head = "token"
_LISTS = pa.list_(pa.string())


def more_metrics(scheme: Mapping[str, Any]) -> Sequence[Any]:
    """Its two parts, and the same for each type of entity."""
    return ("span_precision", "span_recall", "span_f1_per_class")


def read(task: Task, sources: Sequence[Source], settings: Settings) -> Examples:
    """CoNLL columns, with the word first and the tag last; or a table with a list of words and a list of tags."""
    asked = [str(name) for name in (settings.text, settings.target) if name is not None]
    if looks_like_conll(sources[0], [*task.text, *task.target, *asked], expected=True):
        return _read_conll(sources, settings)
    columns = find_columns(task, sources, settings)
    words = [[str(word) for word in sentence] for sentence in columns.text.lists()]
    if not any(words):
        raise InputError(f"{columns.table.name} has no words; name the column of words with --text")
    if columns.target is None:
        return columns.examples(pa.array(words, _LISTS))
    names = columns.target.class_names()
    if not all(map(is_tag, names.values())) or names.keys() & settings.label_map.keys():
        names = {}
    tags = [[names.get(str(tag), str(tag)) for tag in sentence] for sentence in columns.target.lists()]
    for row, (some, theirs) in enumerate(zip(words, tags, strict=True)):
        if len(some) != len(theirs):
            raise columns.target.error(row, f"has {len(theirs)} tags for {len(some)} words; give one for each")
    places = {tag: columns.target.where(row) for tag, (row, _) in _first_places(tags).items()}
    return columns.examples(pa.array(words, _LISTS), pa.array(tags, _LISTS), places)


def _first_places(tags: Sequence[Sequence[str]]) -> dict[str, tuple[int, int]]:
    places: dict[str, tuple[int, int]] = {}
    for row, sentence in enumerate(tags):
        for tag in dict.fromkeys(sentence):
            if tag not in places:
                places[tag] = row, sentence.index(tag)
    return places


def _read_conll(sources: Sequence[Source], settings: Settings) -> Examples:
    sentences = read_conll(sources)
    if settings.by:
        raise InputError(f"--by needs a table, such as JSON Lines; {sentences.name} is CoNLL columns")

    def number(asked: str | int | None, default: int, option: str) -> int:
        if asked is not None and not str(asked).isdecimal():
            raise InputError(f"{option} {asked}: the columns of {sentences.name} have no names; give a number from 1")
        return default if asked is None else int(asked)

    columns = {"text": number(settings.text, 1, "--text")}
    cells = {"text": sentences.column(columns["text"])[: settings.limit]}
    if settings.target != NO_COLUMN and (sentences.width > 1 or settings.target is not None):
        columns["target"] = number(settings.target, sentences.width, "--target")
        read_tags = sentences.column if settings.label_map else sentences.tags
        numbered = all(tag.isdecimal() for tags in sentences.column(columns["target"]) for tag in tags)
        cells["target"] = (sentences.column if numbered else read_tags)(columns["target"])[: settings.limit]
    return Examples(
        pa.table({name: pa.array(rows, _LISTS) for name, rows in cells.items()}),
        sentences.sha256,
        {role: str(column) for role, column in columns.items()},
        sentences.where,
        {tag: sentences.where(*place) for tag, place in _first_places(cells.get("target", [])).items()},
        sentences.warnings,
    )


def match(task: Task, labels: Mapping[str, str], model: Model, settings: Settings) -> dict[str, Any]:
    """Entity types are matched by name, or by the label map."""
    return asdict(match_tags(labels, model.labels, settings.label_map))


def _windows(tokens: Tokens, index: int, limit: int | None, stride: int | None) -> Iterator[Piece]:
    """A sentence as sequences that fit. Each word is scored where it has the most context on both sides."""
    span = tokens.span(index)
    ids, first_pieces = tokens.ids[span], np.flatnonzero(tokens.first_pieces[span])
    if not len(first_pieces):
        return
    if limit is None or len(ids) <= limit:
        yield Piece(ids, scored=first_pieces)
        return
    content = np.flatnonzero(tokens.words[span] != ABSENT)
    begin, end = int(content[0]), int(content[-1]) + 1
    room = limit - (len(ids) - len(content))
    starts = [*range(begin, end - room, min(stride or max(room // 2, 1), room)), end - room]
    seams = [begin, *((start + room + following) // 2 for start, following in itertools.pairwise(starts)), end]
    for start, (low, high) in zip(starts, itertools.pairwise(seams), strict=True):
        scored = first_pieces[(low <= first_pieces) & (first_pieces < high)]
        if len(scored):
            yield Piece(
                np.concatenate([ids[:begin], ids[start : start + room], ids[end:]]), scored=scored - start + begin
            )


def encode(examples: Examples, model: Model, scheme: Mapping[str, Any], settings: Settings) -> Encoding:
    """Nothing is truncated: a sentence past the limit is cut into overlapping windows."""
    table, limit = examples.table, length_limit(model, settings)
    check_room(model.tokenizer, limit)
    tokens = tokenize(model.tokenizer, table["text"].to_pylist(), None, None)
    windows = [list(_windows(tokens, index, limit, settings.stride)) for index in range(len(tokens))]
    pieces = list(itertools.chain.from_iterable(windows))
    owners = np.repeat(np.arange(len(windows)), list(map(len, windows)))
    lengths = np.array([len(piece.ids) for piece in pieces])
    check_lengths(model, lengths, lambda index: examples.where(int(owners[index])))
    first_outputs = np.cumsum([0, *(len(piece.ids[piece.scored]) for piece in pieces)])
    if examples.labels:
        tags = [[scheme["targets"][tag] for tag in sentence] for sentence in table["target"].to_pylist()]
        table = with_columns(table, target=pa.array(tags, _LISTS))
    details = {
        "columns": examples.columns,
        "labels": scheme["shown"],
        "max_length": limit,
        "truncated": 0,
        "windowed": 0 if limit is None else int((tokens.lengths > limit).sum()),
        "words": int(first_outputs[-1]),
        "lengths": tokens.statistics,
    }
    unmatched = f"the model cannot predict the types {listed(scheme['unmatched'])}, which count as missed; "
    advice = [unmatched + "--label-map TYPE=O leaves one out"] * bool(scheme["unmatched"])
    sheet = Sheet(table, details, [*examples.warnings, *advice], int(first_outputs[-1]))
    sha256 = hashlib.sha256(tokens.ids.data).hexdigest()
    return Encoding(sheet, lengths, pieces.__getitem__, sha256, int(tokens.ids.max()), first_outputs)


def output_rows(table: Any) -> Array:
    """One for each word."""
    counts: Array = pc.list_value_length(table["text"]).to_numpy()
    return counts


def judge(table: Any, outputs: Array, scheme: Mapping[str, Any]) -> Judged:
    """`outputs` has the logits of every word of every sentence, in order."""
    offsets = np.concatenate([[0], np.cumsum(output_rows(table))])
    tags = pa.array(scheme["outputs"], pa.string()).take(outputs.argmax(axis=1))
    columns = {"target": table["target"]} if "target" in table.column_names else {}
    columns["prediction"] = pa.ListArray.from_arrays(offsets.astype(np.int32), tags)
    keywords = {"preds" if name == "prediction" else name: column.to_pylist() for name, column in columns.items()}
    return Judged(keywords, columns)
