"""Texts to token ids, through the tokenizer's batch path."""

from __future__ import annotations

import functools
import itertools
import numbers
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from steelyard.arrays.frameworks import Array
from steelyard.errors import InputError, suggest
from steelyard.text.labels import fold
from steelyard.text.models import hub, traits

ABSENT = -1
# The tokenizer keeps about a kilobyte of offsets and strings a token; this bounds how much of that exists at once.
_TEXTS_AT_ONCE = 2048


def length_statistics(lengths: Array) -> dict[str, float]:
    """Minimum, median, mean, 75th and 99th percentile (interpolated) and maximum."""
    median, p75, p99 = np.percentile(lengths, [50, 75, 99]).tolist()
    mean = int(lengths.sum()) / len(lengths)
    return {
        "min": int(lengths.min()),
        "median": median,
        "mean": mean,
        "p75": p75,
        "p99": p99,
        "max": int(lengths.max()),
    }


def pad(flat: Array, lengths: Array, fill: int) -> Array:
    """Rows that lie end to end, as one array padded on the right."""
    padded = np.full((len(lengths), lengths.max()), fill, np.int64)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = flat
    return padded


@dataclass(frozen=True, repr=False)
class Encoded:
    """Encoded examples. They are held without padding; the two-dimensional arrays are made when first read.

    Padding is on the right whatever the tokenizer prefers, so that every token keeps its position.
    """

    tokenizer: Any
    lengths: Array
    """Each example's tokens, special ones included."""
    full_lengths: Array
    """The same before truncation."""
    max_length: int | None
    flat_ids: Array
    flat_segments: Array
    flat_words: Array
    labels: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """One an example or, for tagged words, one a token, on each word's first piece. -1 where there is none."""
    classes: tuple[str, ...] = ()
    """The name of each class id, where labels were given as text."""

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        statistics = ", ".join(f"{name} {value:g}" for name, value in self.statistics.items())
        return f"Encoded({len(self)} examples, {self.truncated} truncated; tokens: {statistics})"

    @functools.cached_property
    def input_ids(self) -> Array:
        """Token ids, of shape (examples, longest)."""
        return pad(self.flat_ids, self.lengths, self.tokenizer.pad_token_id or 0)

    @functools.cached_property
    def segment_ids(self) -> Array:
        """Which text of a pair each token is in, as the model numbers them."""
        return pad(self.flat_segments, self.lengths, 0)

    @functools.cached_property
    def mask(self) -> Array:
        """1 for a token, 0 for padding."""
        return pad(np.ones(1, np.int64), self.lengths, 0)

    @functools.cached_property
    def word_ids(self) -> Array:
        """The word that each token is a piece of, counted within its own text; -1 for special tokens and padding."""
        if not self.tokenizer.is_fast:
            raise InputError(f"{type(self.tokenizer).__name__} does not say which word a token comes from")
        return pad(self.flat_words, self.lengths, ABSENT)

    @property
    def truncated(self) -> int:
        """How many examples lost tokens to the length limit."""
        return int((self.full_lengths > self.lengths).sum())

    @property
    def statistics(self) -> dict[str, float]:
        """Lengths before truncation: `min`, `median`, `mean`, `p75`, `p99` and `max`."""
        return length_statistics(self.full_lengths)

    @property
    def warning(self) -> str | None:
        """What to tell the user about truncation, if there was any."""
        if not self.truncated:
            return None
        return (
            f"{self.truncated} of {len(self)} examples were truncated to {self.max_length} tokens; "
            f"the longest had {self.full_lengths.max()}"
        )

    @functools.cached_property
    def offsets(self) -> Array:
        """Example `i` is `flat_ids[offsets[i]:offsets[i + 1]]`."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @functools.cached_property
    def first_pieces(self) -> Array:
        """For each of `flat_ids`, whether it begins a word."""
        begins: Array = np.diff(self.flat_words, prepend=ABSENT) != 0
        begins[self.offsets[:-1][self.lengths > 0]] = True
        begins &= self.flat_words != ABSENT
        return begins

    def tokens(self, examples: int = 5) -> list[list[str]]:
        """The first examples, as the tokens that the model sees."""
        spans = itertools.pairwise(self.offsets[: examples + 1])
        return [self.tokenizer.convert_ids_to_tokens(self.flat_ids[start:end].tolist()) for start, end in spans]


def encode(
    tokenizer: Any,
    texts: Iterable[str] | Iterable[Sequence[str]],
    pairs: Iterable[str] | None = None,
    *,
    labels: Iterable[Any] | None = None,
    classes: Sequence[str] | None = None,
    max_length: int | None = None,
    model: Any = None,
) -> Encoded:
    """Encode sentences, pairs or lists of words, with the model's own special tokens.

    Args:
        tokenizer: A transformers tokenizer, or a model's name or folder.
        texts: Sentences, or lists of words. A word with no token of its own gets the unknown token.
        pairs: The second text of each example. The longer text of a pair is truncated first.
        labels: One an example, or a list of one a word: numbers, names, or None for absent, which becomes -1.
        classes: The names in class-id order; by default those in `labels`, sorted.
        max_length: The most tokens an example may have, special ones included. By default, what the tokenizer and
            the model can take; 0 or less means no limit. One warning counts the examples truncated.
        model: The model or its configuration, for that default, when `tokenizer` is an object.
    """
    if isinstance(tokenizer, str | os.PathLike):
        source = os.fspath(tokenizer)
        tokenizer, model = hub.load_tokenizer(source), hub.load_config(source) if model is None else model
    if max_length is None:
        max_length = traits.default_length(tokenizer, traits.positions(model))
    if isinstance(texts, str) or isinstance(pairs, str):
        raise InputError("encode takes a list of texts, not one text; put it in a list")
    examples: list[Any] = list(texts)
    encoded = tokenize(tokenizer, examples, None if pairs is None else list(pairs), max_length)
    if encoded.warning:
        warnings.warn(encoded.warning, stacklevel=2)
    given = [None] * len(examples) if labels is None else labels.tolist() if hasattr(labels, "tolist") else list(labels)
    return _labelled(encoded, examples, given, classes)


def tokenize(tokenizer: Any, texts: Sequence[Any], pairs: Sequence[Any] | None, max_length: int | None) -> Encoded:
    """`encode` without labels, warnings or defaults."""
    if not texts:
        raise InputError("there are no texts to encode")
    if pairs is not None and len(pairs) != len(texts):
        raise InputError(f"there are {len(texts)} texts but {len(pairs)} second texts")
    limit = max_length if max_length is not None and max_length > 0 else None
    special = tokenizer.num_special_tokens_to_add(pair=pairs is not None)
    if limit is not None and limit <= special:
        raise InputError(f"a length limit of {limit} leaves no room beside the model's {special} special tokens")
    parts = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        sides = [side[start : start + _TEXTS_AT_ONCE] for side in (texts, pairs) if side is not None]
        try:
            parts.append(_tokenize_part(tokenizer, sides, limit, words=not isinstance(texts[0], str)))
        except (TypeError, ValueError):
            _name_the_bad_text(sides, start, words=not isinstance(texts[0], str))
            raise
    lengths, full_lengths, ids, segments, word_ids = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return Encoded(tokenizer, lengths, full_lengths, limit, ids, segments, word_ids)


def _tokenize_part(tokenizer: Any, sides: list[Sequence[Any]], limit: int | None, *, words: bool) -> list[Array]:
    if any(isinstance(text, str) == words for side in sides for text in side):
        raise TypeError("texts and lists of words are mixed")
    if words:
        sides = [_spaced(tokenizer, side) for side in sides]

    def rows(chosen: Sequence[int], **options: Any) -> list[tuple[list[int], list[int], list[int | None]]]:
        arguments = ([side[row] for row in chosen] for side in sides)
        options |= {"return_token_type_ids": True, "return_attention_mask": False, "verbose": False}
        batch = tokenizer(*arguments, is_split_into_words=words, **options)
        ids = batch["input_ids"]
        aligned: Any = (
            [each.word_ids for each in batch.encodings] if tokenizer.is_fast else [[None] * len(i) for i in ids]
        )
        return list(zip(ids, batch["token_type_ids"], aligned, strict=True))

    encoded = rows(range(len(sides[0])))
    if words and len(sides) == 1:
        _give_every_word_a_token(tokenizer, sides[0], encoded, rows)
    full_lengths = np.array([len(ids) for ids, _, _ in encoded])
    if limit is not None and (long := np.flatnonzero(full_lengths > limit).tolist()):
        for row, shortened in zip(long, rows(long, truncation=True, max_length=limit), strict=True):
            encoded[row] = shortened
    ids, segments, aligned = (list(itertools.chain.from_iterable(column)) for column in zip(*encoded, strict=True))
    word_ids = np.array([ABSENT if word is None else word for word in aligned], np.int32)
    lengths = np.array([len(row[0]) for row in encoded])
    return [lengths, full_lengths, np.array(ids, np.int32), np.array(segments, np.int8), word_ids]


def _spaced(tokenizer: Any, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
    """Byte-level tokenizers mark the start of a word by the space before it, which a list of words has lost."""
    if not tokenizer.is_fast:
        raise InputError(f"{type(tokenizer).__name__} does not say which word a token comes from, so it takes no words")
    plain, spaced = tokenizer([["a"], [" a"]], is_split_into_words=True, add_special_tokens=False)["input_ids"]
    if len(spaced) == 1 and plain != spaced:
        return [[" " + word for word in sentence] for sentence in sentences]
    return [list(sentence) for sentence in sentences]


def _give_every_word_a_token(tokenizer: Any, sentences: Any, encoded: list[Any], rows: Any) -> None:
    """Normalisers delete some words whole, such as a lone zero-width space. Encode those as the unknown token."""
    for row, sentence in enumerate(sentences):
        present = set(encoded[row][2])
        if len(present) - (None in present) < len(sentence):
            unknown = tokenizer.unk_token or "?"
            sentences[row] = [word if index in present else unknown for index, word in enumerate(sentence)]
            [encoded[row]] = rows([row])


def _name_the_bad_text(sides: list[Sequence[Any]], first: int, *, words: bool) -> None:
    for side in sides:
        for row, text in enumerate(side, first):
            pieces: Any = text if words and isinstance(text, list | tuple | np.ndarray) else [None if words else text]
            if not all(isinstance(piece, str) for piece in pieces):
                raise InputError(f"example {row} is {text!r:.80}, not {'a list of words' if words else 'a text'}")
            if any(0xD800 <= ord(character) <= 0xDFFF for character in "".join(pieces)):
                raise InputError(f"example {row} holds half of a surrogate pair, which is not valid Unicode")


def _labelled(encoded: Encoded, texts: list[Any], labels: list[Any], classes: Sequence[str] | None) -> Encoded:
    if len(labels) != len(texts):
        raise InputError(f"there are {len(texts)} texts but {len(labels)} labels")
    if not any(isinstance(label, list | tuple | np.ndarray) for label in labels):
        ids, names = _label_ids(labels, classes)
        return replace(encoded, labels=ids, classes=names)
    tagged: list[Any] = [
        [None] * len(words) if tags is None else tags for words, tags in zip(texts, labels, strict=True)
    ]
    for row, (words, tags) in enumerate(zip(texts, tagged, strict=True)):
        if isinstance(words, str) or np.ndim(tags) != 1 or len(tags) != len(words):
            raise InputError(f"example {row} needs one label for each word of a list, but has {tags!r:.80}")
    ids, names = _label_ids(list(itertools.chain.from_iterable(tagged)), classes)
    first_word = np.repeat(np.cumsum([0, *map(len, texts[:-1])]), encoded.lengths)
    flat = np.full(len(encoded.flat_ids), ABSENT)
    flat[encoded.first_pieces] = ids[(first_word + encoded.flat_words)[encoded.first_pieces]]
    return replace(encoded, labels=pad(flat, encoded.lengths, ABSENT), classes=names)


def _label_ids(labels: list[Any], classes: Sequence[str] | None) -> tuple[Array, tuple[str, ...]]:
    named = sorted({label for label in set(labels) if isinstance(label, str)})
    names = tuple(named if classes is None else classes)
    known = {fold(name): index for index, name in enumerate(names)}
    ids: dict[Any, Any] = {None: ABSENT}
    for name in named:
        if fold(name) not in known:
            raise InputError(f"label {name!r} is not one of the classes; {suggest(name, names)}")
        ids[name] = names.index(name) if name in names else known[fold(name)]
    values = [ids.get(label, label) if label == label else ABSENT for label in labels]  # NaN is absent too
    whole = all(issubclass(kind, numbers.Integral) for kind in set(map(type, values)))
    return np.array(values, np.int64 if whole else np.float64), names
