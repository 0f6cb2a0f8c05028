"""The task `ner`: a tag for each word, scored by spans. A word takes the tag of its first piece."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.files import read_conll
from steelyard.files.conll import looks_like_conll
from steelyard.files.finder import NO_COLUMN
from steelyard.files.sets import File, open_sources
from steelyard.files.source import Source
from steelyard.files.spellings import listed
from steelyard.models.protocol import Model, ModelInfo
from steelyard.record.columns import Table, from_column, to_column
from steelyard.runner.classes import label_map_field, labels_of, predict_logits, target_field
from steelyard.runner.metric_inputs import MetricInputs
from steelyard.runner.task import EncodedSet, Examples, Items, Selection, with_columns
from steelyard.text.columns import ColumnNames, find_columns
from steelyard.text.heads import TOKEN_HEAD
from steelyard.text.tags import match_tags
from steelyard.text.task import TextTask, Window, Windows, example_texts, model_inputs, scored_positions, stride_field
from steelyard.text.tokens import ABSENT, Tokens, check_room, tokenize

_COLUMNS = ColumnNames(("tokens", "words"), target=("ner_tags", "tags", "labels", "ner", "label"))
_LISTS = pa.list_(pa.string())


@dataclass(frozen=True, kw_only=True)
class Tagging(TextTask):
    """Tagging of named entities. Nothing is truncated: a sentence past the limit is cut into overlapping windows."""

    target: str | int | None = target_field()
    label_map: Mapping[str, str] = label_map_field()
    stride: int | None = stride_field()

    head = TOKEN_HEAD

    @property
    def official_metrics(self) -> Sequence[str]:
        return ("span_f1",)

    def default_metrics(self, label_mapping: Mapping[str, Any]) -> Sequence[str]:
        return (*self.official_metrics, "span_precision", "span_recall", "span_f1_per_class")

    def read(self, files: Sequence[File], selection: Selection) -> Examples:
        """Read CoNLL columns, with the word first and the tag last, or a table with lists of words and of tags."""
        sources = open_sources(files, selection.reading.get("encoding"))
        asked = [str(name) for name in (self.text, self.target) if name is not None]
        if looks_like_conll(sources[0], [*_COLUMNS.text, *_COLUMNS.target, *asked], expected=True):
            return self._read_conll(sources, selection)
        return self._read_table(sources, selection)

    def _read_table(self, sources: Sequence[Source], selection: Selection) -> Examples:
        from steelyard.metrics.spans.statistics import is_tag  # Workers load no scoring code.

        columns = find_columns(self, _COLUMNS, sources, selection)
        words = [[str(word) for word in sentence] for sentence in columns.text.lists()]
        if not any(words):
            raise InputError(f"{columns.table.name} has no words; name the column of words with {option('text')}")
        if columns.target is None:
            return columns.examples(pa.array(words, _LISTS))
        names = columns.target.class_names()
        if not all(map(is_tag, names.values())) or names.keys() & self.label_map.keys():
            names = {}
        tags = [[names.get(str(tag), str(tag)) for tag in sentence] for sentence in columns.target.lists()]
        for row, (sentence, its_tags) in enumerate(zip(words, tags, strict=True)):
            if len(sentence) != len(its_tags):
                raise columns.target.error(
                    row, f"has {len(its_tags)} tags for {len(sentence)} words; give one for each"
                )
        places = {tag: columns.target.where(row) for tag, (row, _) in _first_places(tags).items()}
        return columns.examples(pa.array(words, _LISTS), pa.array(tags, _LISTS), places)

    def _read_conll(self, sources: Sequence[Source], selection: Selection) -> Examples:
        sentences = read_conll(sources)
        if selection.by:
            raise InputError(f"{option('by')} needs a table, such as JSON Lines; {sentences.name} is CoNLL columns")

        def number(role: str, asked: str | int | None, default: int) -> int:
            if asked is not None and not str(asked).isdecimal():
                raise InputError(
                    f"{option(role, asked)}: the columns of {sentences.name} have no names; give a number from 1"
                )
            return default if asked is None else int(asked)

        columns = {"text": number("text", self.text, 1)}
        cells = {"text": sentences.column(columns["text"])}
        if self.target != NO_COLUMN and (sentences.width > 1 or self.target is not None):
            columns["target"] = number("target", self.target, sentences.width)
            cells["target"] = sentences.column(columns["target"])
            if not self.label_map and not all(tag.isdecimal() for tags in cells["target"] for tag in tags):
                cells["target"] = sentences.tags(columns["target"])
        cells = {name: rows[: selection.limit] for name, rows in cells.items()}
        return Examples(
            pa.table({name: pa.array(rows, _LISTS) for name, rows in cells.items()}),
            sentences.sha256,
            {role: str(column) for role, column in columns.items()},
            sentences.where,
            {tag: sentences.where(*place) for tag, place in _first_places(cells.get("target", [])).items()},
            sentences.warnings,
        )

    def match_labels(self, sets: Sequence[Examples], model_info: ModelInfo) -> dict[str, Any]:
        """Match entity types by name, or by the label map."""
        return asdict(match_tags(labels_of(sets), model_info.labels, self.label_map))

    def prepare(
        self, examples: Examples, model_info: ModelInfo, label_mapping: Mapping[str, Any]
    ) -> tuple[EncodedSet, Items]:
        table, limit = examples.table, self.length_limit(model_info)
        check_room(model_info.processor, limit)
        tokens = tokenize(model_info.processor, table["text"].to_pylist(), None, None)
        by_sentence = [list(_windows(tokens, index, limit, self.stride)) for index in range(len(tokens))]
        flat = list(itertools.chain.from_iterable(by_sentence))
        windows = Windows(
            examples=np.repeat(np.arange(len(tokens)), list(map(len, by_sentence))),
            lengths=np.array([len(window.ids) for window in flat]),
            get=flat.__getitem__,
            sha256=hashlib.sha256(tokens.ids.data).hexdigest(),
            largest_id=int(tokens.ids.max()),
            stride=self.stride,
        )
        if examples.labels:
            tags = [[label_mapping["targets"][tag] for tag in sentence] for sentence in table["target"].to_pylist()]
            table = with_columns(table, target=pa.array(tags, _LISTS))
        details = {
            "labels": label_mapping["shown"],
            "max_length": limit,
            "truncated": 0,
            "windowed": 0 if limit is None else int((tokens.lengths > limit).sum()),
            "words": int(_word_offsets(table)[-1]),
            "lengths": tokens.statistics,
        }
        warnings = []
        if label_mapping["unmatched"]:
            warnings.append(
                f"the model cannot predict the types {listed(label_mapping['unmatched'])}, which count as missed; "
                f"{option('label_map', 'TYPE=O')} leaves one out"
            )
        return EncodedSet(table, details, warnings), self.make_items(windows, examples, model_info)

    def predict(self, model: Model, items: Table) -> Table:
        """Return the logits of the words that each window scores."""
        scored = scored_positions(items)
        logits = predict_logits(model, model_inputs(items))[scored]
        return pa.table({"logits": to_column(logits, np.cumsum([0, *scored.sum(axis=1)]))})

    def to_metric_inputs(self, examples: Table, outputs: Table, label_mapping: Mapping[str, Any]) -> MetricInputs:
        best = from_column(outputs["logits"])[0].argmax(axis=1)
        tags = pa.array(label_mapping["outputs"], pa.string()).take(best)
        predicted = pa.ListArray.from_arrays(_word_offsets(examples).astype(np.int32), tags)
        target = {"target": examples["target"]} if "target" in examples.column_names else {}
        fields = {name: column.to_pylist() for name, column in {**target, "preds": predicted}.items()}
        predictions = pa.table({"text": examples["text"], **target, "prediction": predicted})
        return MetricInputs({**fields, "inputs": example_texts(examples)}, predictions=predictions)

    def placeholder_outputs(self, examples: Table, model_info: ModelInfo) -> Table:
        offsets = _word_offsets(examples)
        return pa.table({"logits": to_column(np.zeros((offsets[-1], len(model_info.labels)), np.float32), offsets)})


def _word_offsets(examples: Table) -> Array:
    """Return where each sentence starts among all words, and where the last one ends."""
    return np.cumsum([0, *examples["text"].combine_chunks().value_lengths().to_pylist()])


def _first_places(tags: Sequence[Sequence[str]]) -> dict[str, tuple[int, int]]:
    """Return the sentence and the word at which each tag first occurs."""
    places: dict[str, tuple[int, int]] = {}
    for row, sentence in enumerate(tags):
        for tag in dict.fromkeys(sentence):
            if tag not in places:
                places[tag] = row, sentence.index(tag)
    return places


def _windows(tokens: Tokens, index: int, limit: int | None, stride: int | None) -> Iterator[Window]:
    """Yield a sentence as sequences that fit. Each word is scored where it has the most context on both sides."""
    span = tokens.span(index)
    ids, first_pieces = tokens.ids[span], np.flatnonzero(tokens.first_pieces[span])
    if not len(first_pieces):
        return
    if limit is None or len(ids) <= limit:
        yield Window(ids, scored=first_pieces)
        return
    content = np.flatnonzero(tokens.words[span] != ABSENT)
    begin, end = int(content[0]), int(content[-1]) + 1
    room = limit - (len(ids) - len(content))
    starts = [*range(begin, end - room, min(stride or max(room // 2, 1), room)), end - room]
    seams = [begin, *((start + room + following) // 2 for start, following in itertools.pairwise(starts)), end]
    for start, (low, high) in zip(starts, itertools.pairwise(seams), strict=True):
        scored = first_pieces[(low <= first_pieces) & (first_pieces < high)]
        if len(scored):
            yield Window(
                np.concatenate([ids[:begin], ids[start : start + room], ids[end:]]), scored=scored - start + begin
            )
