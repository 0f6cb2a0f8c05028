"""The n-grams that a prediction shares with its references, for ROUGE, BLEU and chrF."""

from __future__ import annotations

import itertools
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from steelyard.core.batch import Batch
from steelyard.core.protocol import Statistic
from steelyard.core.rows import Rows
from steelyard.errors import InputError, require
from steelyard.metrics.statistics.means import one_score_each
from steelyard.metrics.statistics.texts import EXTRA, overlap_f1, read_texts

_ASCII_WORD = re.compile("[a-z0-9]+")
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_TOLERATED_LOSS = 0.1  # the share of an example's letters that may be dropped in silence, as for a few accents
# sacreBLEU's SentencePiece tokenizers are left out, as they download a model.
BLEU_TOKENIZERS = ("13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none")
CHRF_COUNTS = ("said", "true", "hit")


class _Spacing(dict[int, str]):
    """For `str.translate`: spaces for what parts words, and around each letter of a script that has no spaces."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if unicodedata.category(character)[0] not in "LMN":
            character = " "
        elif unicodedata.name(character, "").startswith(_UNSPACED):
            character = f" {character} "
        return self.setdefault(code, character)


_SPACING = _Spacing()
ROUGE_TOKENIZERS: dict[str, Callable[[str], list[str]]] = {
    "ascii": lambda text: _ASCII_WORD.findall(text.lower()),
    "unicode": lambda text: unicodedata.normalize("NFC", text.lower()).translate(_SPACING).split(),
    "none": str.split,
}


def _loses_letters(text: str) -> bool:
    if text.isascii():
        return False
    letters = "".join(filter(str.isalnum, text))
    return len(letters.encode("ascii", "ignore")) < (1 - _TOLERATED_LOSS) * len(letters)


def _grams(tokens: list[str], n: int) -> list[tuple[str, ...]]:
    return list(zip(*(tokens[start:] for start in range(n)), strict=False)) if len(tokens) >= n else []


@dataclass(frozen=True)
class RougeScores(Statistic):
    """The best F1 over the references as `sum`, a `count` of 1, and whether the tokenizer `lost` many letters."""

    order: int | str
    tokenize: str = "ascii"

    def measure(self, batch: Batch) -> Rows:
        key = RougeScores, self.tokenize
        if key not in batch.shared:
            split, pairs = ROUGE_TOKENIZERS[self.tokenize], list(zip(*read_texts(batch), strict=True))
            batch.shared[key] = (
                [(split(pred), list(map(split, references))) for pred, references in pairs],
                [self.tokenize == "ascii" and _loses_letters("".join([pred, *own])) for pred, own in pairs],
            )
        (examples, lost), f1 = batch.shared[key], self._f1()
        scores = [max(f1(said, true) for true in references) for said, references in examples]
        return Rows({**one_score_each(scores).columns, "lost": np.array(lost, np.int8)})

    def _f1(self) -> Callable[[list[str], list[str]], float]:
        if isinstance(n := self.order, int):
            return overlap_f1 if n == 1 else lambda said, true: overlap_f1(_grams(said, n), _grams(true, n))
        common = require("rapidfuzz", EXTRA).distance.LCSseq.similarity
        return lambda said, true: 2 * common(said, true) / (len(said) + len(true) or 1)


@cache
def _counter(name: str, **options: Any) -> Any:
    """One object for each configuration, because its tokenizer's cache goes with it."""
    try:
        return getattr(require("sacrebleu", EXTRA), name)(**options)
    except RuntimeError as error:  # a tokenizer whose own package is missing
        raise InputError(" ".join(str(error).split())) from error


class _SegmentCounts(Statistic):
    @abstractmethod
    def counter(self) -> tuple[Any, list[str]]:
        """sacreBLEU's metric, and a name for each of its counts."""

    def measure(self, batch: Batch) -> Rows:
        counter, names = self.counter()
        preds, references = read_texts(batch)
        # It takes the first references of all segments, then the second ones, with None where a segment has fewer.
        counts = np.array(counter._extract_corpus_statistics(preds, list(itertools.zip_longest(*references))), np.int32)
        return Rows(dict(zip(names, counts.T, strict=True)))


@dataclass(frozen=True)
class WordGrams(_SegmentCounts):
    """The lengths of the prediction and the nearest reference; and for each n, the n-grams said and those that hit."""

    order: int = 4
    tokenize: str = "13a"
    lowercase: bool = False

    def counter(self) -> tuple[Any, list[str]]:
        names = [f"{name}_{n}" for name in ("hit", "said") for n in range(1, self.order + 1)]
        options = {"max_ngram_order": self.order, "tokenize": self.tokenize, "lowercase": self.lowercase}
        return _counter("BLEU", force=True, **options), ["said_length", "true_length", *names]


@dataclass(frozen=True)
class CharacterGrams(_SegmentCounts):
    """For each order of characters and then of words, the n-grams in the prediction, the best reference, and both."""

    order: int = 6
    word_order: int = 0
    beta: float = 2
    lowercase: bool = False

    def counter(self) -> tuple[Any, list[str]]:
        names = [f"{name}_{n}" for n in range(1, self.order + self.word_order + 1) for name in CHRF_COUNTS]
        options = {"word_order": self.word_order, "beta": self.beta, "lowercase": self.lowercase}
        return _counter("CHRF", char_order=self.order, **options), names
