"""Texts to token ids, through the tokenizer's batch path."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.record.rows import offsets_of
from steelyard.text.special_tokens import find_special_tokens
from steelyard.text.tokenizer_kinds import gives_offsets, is_mistral_common

ABSENT = -1
# The tokenizer keeps about a kilobyte of offsets and strings a token; this bounds how much of that exists at once.
_TEXTS_AT_ONCE, _BARE_TEXTS_AT_ONCE = 2048, 256


def length_statistics(lengths: Array) -> dict[str, float]:
    """Return the minimum, median, mean, 75th and 99th percentile (interpolated) and maximum."""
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
    """Return rows that lie end to end, as one array padded on the right."""
    padded = np.full((len(lengths), lengths.max()), fill, np.int64)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = flat
    return padded


@dataclass(frozen=True)
class Tokens:
    """The tokens of many examples, end to end."""

    lengths: Array
    """Each example's tokens, special ones included."""
    full_lengths: Array
    """The same before truncation."""
    max_length: int | None
    ids: Array
    segments: Array
    words: Array
    """The word that each token is a piece of, or `ABSENT`."""

    def __len__(self) -> int:
        return len(self.lengths)

    def span(self, example: int) -> slice:
        """Return where an example's tokens lie."""
        return slice(*self._offsets[example : example + 2])

    @functools.cached_property
    def _offsets(self) -> Array:
        return offsets_of(self.lengths)

    @functools.cached_property
    def first_pieces(self) -> Array:
        """For each token, whether it begins a word."""
        begins: Array = np.diff(self.words, prepend=ABSENT) != 0
        begins[self._offsets[:-1][self.lengths > 0]] = True
        begins &= self.words != ABSENT
        return begins

    @property
    def truncated(self) -> int:
        """How many examples lost tokens to the length limit."""
        return int((self.full_lengths > self.lengths).sum())

    @property
    def statistics(self) -> dict[str, float]:
        """The statistics of the lengths before truncation."""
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


def bare_ids(tokenizer: Any, texts: Iterable[str]) -> Iterator[list[int]]:
    """Yield each text's token ids, without special tokens or a length limit."""
    left = iter(texts)
    while part := list(itertools.islice(left, _BARE_TEXTS_AT_ONCE)):
        yield from tokenizer(part, add_special_tokens=False, verbose=False)["input_ids"]


def tokenize(tokenizer: Any, texts: Sequence[Any], pairs: Sequence[Any] | None, max_length: int | None) -> Tokens:
    """Return the tokens of sentences, pairs or lists of words. A limit of None, or of 0 or less, is none."""
    if not texts:
        raise InputError("there are no texts to encode; give at least one")
    if pairs is not None and len(pairs) != len(texts):
        raise InputError(f"there are {len(texts)} texts but {len(pairs)} second texts; give one for each")
    limit = max_length if max_length is not None and max_length > 0 else None
    check_room(tokenizer, limit, pair=pairs is not None)
    parts = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        sides = [side[start : start + _TEXTS_AT_ONCE] for side in (texts, pairs) if side is not None]
        try:
            parts.append(_tokenize_part(tokenizer, sides, limit, words=not isinstance(texts[0], str)))
        except (TypeError, ValueError):
            _refuse_bad_text(sides, start, words=not isinstance(texts[0], str))
            raise
    lengths, full_lengths, ids, segments, word_ids = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return Tokens(lengths, full_lengths, limit, ids, segments, word_ids)


def _tokenize_part(tokenizer: Any, sides: list[Sequence[Any]], limit: int | None, *, words: bool) -> list[Array]:
    if any(isinstance(text, str) == words for side in sides for text in side):
        raise TypeError("texts and lists of words are mixed")
    if words:
        sides = [_with_leading_spaces(tokenizer, side) for side in sides]

    settings = {"return_attention_mask": False, "verbose": False}
    if not is_mistral_common(tokenizer):
        settings |= {"return_token_type_ids": True, "is_split_into_words": words}

    def rows(chosen: Sequence[int], **options: Any) -> list[tuple[list[int], list[int], list[int | None]]]:
        batch = tokenizer(*([side[row] for row in chosen] for side in sides), **settings, **options)
        ids = batch["input_ids"]
        aligned: Any = (
            [each.word_ids for each in batch.encodings] if gives_offsets(tokenizer) else [[None] * len(i) for i in ids]
        )
        segments = batch.get("token_type_ids") or [[0] * len(each) for each in ids]
        return list(zip(ids, segments, aligned, strict=True))

    encoded: list[Any] = rows(range(len(sides[0])))
    if words and len(sides) == 1:
        _give_every_word_a_token(tokenizer, sides[0], encoded, rows)
    # A text may have the start token already, as a chat template writes it. It must not get two.
    start = [] if words else list(find_special_tokens(tokenizer).start)
    spare = np.array([len(start) if ids[: 2 * len(start)] == 2 * start else 0 for ids, _, _ in encoded])
    full_lengths = np.array([len(ids) for ids, _, _ in encoded]) - spare
    for extra in np.unique(spare).tolist() if limit is not None else ():
        if long := np.flatnonzero((full_lengths > limit) & (spare == extra)).tolist():
            for row, shortened in zip(long, rows(long, truncation=True, max_length=limit + extra), strict=True):
                encoded[row] = shortened
    for row in np.flatnonzero(spare).tolist():
        count = len(start)  # the second copy goes, or whatever truncation on the left has put in its place
        encoded[row] = tuple(column[:count] + column[2 * count :] for column in encoded[row])
    ids, segments, aligned = (list(itertools.chain.from_iterable(column)) for column in zip(*encoded, strict=True))
    word_ids = np.array([ABSENT if word is None else word for word in aligned], np.int32)
    lengths = np.array([len(row[0]) for row in encoded])
    return [lengths, full_lengths, np.array(ids, np.int32), np.array(segments, np.int8), word_ids]


def require_alignment(tokenizer: Any) -> None:
    """Refuse a tokenizer that cannot align tokens with words."""
    if not gives_offsets(tokenizer):
        raise InputError(f"{type(tokenizer).__name__} does not say which word a token comes from; use a fast tokenizer")


def check_room(tokenizer: Any, limit: int | None, *, pair: bool = False) -> None:
    """Refuse a length limit that the special tokens would fill, and pairs of texts if the tokenizer takes none."""
    if pair and is_mistral_common(tokenizer):
        raise InputError(
            f"{type(tokenizer).__name__} cannot encode pairs of texts; join them into one column, as they were joined "
            "for training"
        )
    if limit is not None and limit <= (special := tokenizer.num_special_tokens_to_add(pair=pair)):
        raise InputError(
            f"a length limit of {limit} leaves no room beside the model's {special} special tokens; raise it"
        )


def _with_leading_spaces(tokenizer: Any, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return the words with a space before each, if the tokenizer marks the start of a word by that."""
    require_alignment(tokenizer)
    plain, spaced = tokenizer([["a"], [" a"]], is_split_into_words=True, add_special_tokens=False)["input_ids"]
    if len(spaced) == 1 and plain != spaced:
        return [[" " + word for word in sentence] for sentence in sentences]
    return [list(sentence) for sentence in sentences]


def _give_every_word_a_token(tokenizer: Any, sentences: Any, encoded: list[Any], rows: Any) -> None:
    """Encode as the unknown token any word that the normaliser deletes whole, such as a lone zero-width space."""
    for row, sentence in enumerate(sentences):
        present = set(encoded[row][2])
        if len(present) - (None in present) < len(sentence):
            unknown = tokenizer.unk_token or "?"
            sentences[row] = [word if index in present else unknown for index, word in enumerate(sentence)]
            [encoded[row]] = rows([row])


def _refuse_bad_text(sides: list[Sequence[Any]], first: int, *, words: bool) -> None:
    for side in sides:
        for row, text in enumerate(side, first):
            pieces: Any = text if words and isinstance(text, list | tuple | np.ndarray) else [None if words else text]
            if not all(isinstance(piece, str) for piece in pieces):
                raise InputError(f"example {row} is {text!r:.80}, not {'a list of words' if words else 'a text'}")
            if any(0xD800 <= ord(character) <= 0xDFFF for character in "".join(pieces)):
                raise InputError(f"example {row} holds half of a surrogate pair, which is not Unicode; remove it")
