"""`encode`: texts and their labels as padded arrays."""

from __future__ import annotations

import functools
import itertools
import numbers
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, suggest
from steelyard.models import hub
from steelyard.runner.labels import find_name
from steelyard.text import limits
from steelyard.text.heads import SEQUENCE_HEAD
from steelyard.text.tokens import ABSENT, Tokens, pad, require_alignment, tokenize


class Encoded:
    """What `encode` returns. Its two-dimensional arrays are made when first read.

    Padding is on the right whatever the tokenizer prefers, so that every token keeps its position.

    Attributes:
        lengths: each example's tokens, special ones included.
        truncated: how many examples lost tokens to the length limit.
        statistics: of the lengths before truncation: `min`, `median`, `mean`, `p75`, `p99` and `max`.
        labels: one an example or, for tagged words, one a token, on each word's first piece. -1 where there is none.
        classes: the name of each class id, where labels were given as text.
    """

    def __init__(self, tokenizer: Any, tokens: Tokens, labels: Array, classes: tuple[str, ...]) -> None:
        self._tokenizer, self._tokens = tokenizer, tokens
        self.lengths, self.truncated, self.statistics = tokens.lengths, tokens.truncated, tokens.statistics
        self.labels, self.classes = labels, classes

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        statistics = ", ".join(f"{name} {value:g}" for name, value in self.statistics.items())
        return f"Encoded({len(self)} examples, {self.truncated} truncated; tokens: {statistics})"

    @functools.cached_property
    def input_ids(self) -> Array:
        """Token ids, of shape (examples, longest)."""
        return pad(self._tokens.ids, self.lengths, self._tokenizer.pad_token_id or 0)

    @functools.cached_property
    def segment_ids(self) -> Array:
        """Which text of a pair each token is in, as the model numbers them."""
        return pad(self._tokens.segments, self.lengths, 0)

    @functools.cached_property
    def mask(self) -> Array:
        """1 for a token, 0 for padding."""
        return pad(np.ones(1, np.int64), self.lengths, 0)

    @functools.cached_property
    def word_ids(self) -> Array:
        """The word that each token is a piece of, counted within its own text; -1 for special tokens and padding."""
        require_alignment(self._tokenizer)
        return pad(self._tokens.words, self.lengths, ABSENT)

    def tokens(self, examples: int = 5) -> list[list[str]]:
        """Return the first examples, as the tokens that the model sees."""
        rows = (self._tokens.ids[self._tokens.span(index)] for index in range(min(examples, len(self))))
        return [self._tokenizer.convert_ids_to_tokens(row.tolist()) for row in rows]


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
        tokenizer = hub.load_processor(SEQUENCE_HEAD, source)
        model = hub.load_config(source) if model is None else model
    SEQUENCE_HEAD.check_processor(tokenizer)
    if max_length is None:
        max_length = limits.default_length(tokenizer, limits.positions(model))
    if isinstance(texts, str) or isinstance(pairs, str):
        raise InputError("encode takes a list of texts, not one text; put it in a list")
    examples: list[Any] = list(texts)
    tokens = tokenize(tokenizer, examples, None if pairs is None else list(pairs), max_length)
    if tokens.warning:
        warnings.warn(tokens.warning, stacklevel=2)
    given = [None] * len(examples) if labels is None else labels.tolist() if hasattr(labels, "tolist") else list(labels)
    return Encoded(tokenizer, tokens, *_labels(tokens, examples, given, classes))


def _labels(
    tokens: Tokens, texts: list[Any], labels: list[Any], classes: Sequence[str] | None
) -> tuple[Array, tuple[str, ...]]:
    if len(labels) != len(texts):
        raise InputError(f"there are {len(texts)} texts but {len(labels)} labels; give one for each, or None")
    if not any(isinstance(label, list | tuple | np.ndarray) for label in labels):
        return _label_ids(labels, classes)
    tagged: list[Any] = [
        [None] * len(words) if tags is None else tags for words, tags in zip(texts, labels, strict=True)
    ]
    for row, (words, tags) in enumerate(zip(texts, tagged, strict=True)):
        if isinstance(words, str) or np.ndim(tags) != 1 or len(tags) != len(words):
            raise InputError(f"example {row} needs one label for each word of a list, but has {tags!r:.80}")
    ids, names = _label_ids(list(itertools.chain.from_iterable(tagged)), classes)
    first_word = np.repeat(np.cumsum([0, *map(len, texts[:-1])]), tokens.lengths)
    flat = np.full(len(tokens.ids), ABSENT)
    flat[tokens.first_pieces] = ids[(first_word + tokens.words)[tokens.first_pieces]]
    return pad(flat, tokens.lengths, ABSENT), names


def _label_ids(labels: list[Any], classes: Sequence[str] | None) -> tuple[Array, tuple[str, ...]]:
    named = sorted({label for label in set(labels) if isinstance(label, str)})
    names = tuple(named if classes is None else classes)
    ids: dict[Any, Any] = {None: ABSENT}
    for name in named:
        ids[name] = find_name(name, names)
        if ids[name] is None:
            raise InputError(f"label {name!r} is not one of the classes; {suggest(name, names)}")
    values = [ids.get(label, label) if label == label else ABSENT for label in labels]  # NaN is absent too
    whole = all(issubclass(kind, numbers.Integral) for kind in set(map(type, values)))
    return np.array(values, np.int64 if whole else np.float64), names
