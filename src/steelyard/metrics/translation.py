"""BLEU and chrF of the whole set, from sacreBLEU's counts for each segment."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from steelyard.core.batch import Batch
from steelyard.core.exact import Exact, quotient
from steelyard.core.protocol import Metric, Statistic, Undefined
from steelyard.core.rows import Rows
from steelyard.errors import InputError, require
from steelyard.metrics.means import sums
from steelyard.metrics.registry import check_choice, check_number, register
from steelyard.metrics.texts import EXTRA, read_texts

# sacreBLEU's SentencePiece tokenizers are left out, as they download a model.
_TOKENIZERS = ("13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none")
_CHRF_COUNTS = ("said", "true", "hit")
_NO_REFERENCES = "the references are empty"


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


@dataclass(frozen=True, kw_only=True)
class BLEU(Metric):
    """sacreBLEU's corpus BLEU, from 0 to 100: the geometric mean of n-gram precisions, less a penalty for brevity.

    An order with no match is smoothed as sacreBLEU does by default. That depends on the size of the counts, so weights
    are refused.

    Attributes:
        order: the longest n-gram.
        tokenize: `"13a"`, `"intl"`, `"zh"`, `"ja-mecab"`, `"ko-mecab"`, `"char"`, or `"none"` for white space alone.
    """

    order: int = 4
    tokenize: str = "13a"
    lowercase: bool = False
    folds = (sums,)
    takes_weights = False

    def __post_init__(self) -> None:
        check_number(self, "order", 1, 100, whole=True)
        check_choice(self, "tokenize", _TOKENIZERS)

    @property
    def statistic(self) -> Statistic:
        return WordGrams(self.order, self.tokenize, self.lowercase)

    def score(self, rows: Rows) -> float:
        totals = rows.totals(sums)
        if not (totals["true_length"] or totals["said_length"]):
            raise Undefined(_NO_REFERENCES)
        hit, said = ([totals[f"{name}_{n}"] for n in range(1, self.order + 1)] for name in ("hit", "said"))
        result = require("sacrebleu", EXTRA).BLEU.compute_bleu(
            hit, said, totals["said_length"], totals["true_length"], smooth_method="exp", max_ngram_order=self.order
        )
        return min(float(result.score), 100.0)  # its logarithms take a perfect score a few steps past 100


@dataclass(frozen=True)
class CharacterGrams(_SegmentCounts):
    """For each order of characters and then of words, the n-grams in the prediction, the best reference, and both."""

    order: int = 6
    word_order: int = 0
    beta: float = 2
    lowercase: bool = False

    def counter(self) -> tuple[Any, list[str]]:
        names = [f"{name}_{n}" for n in range(1, self.order + self.word_order + 1) for name in _CHRF_COUNTS]
        options = {"word_order": self.word_order, "beta": self.beta, "lowercase": self.lowercase}
        return _counter("CHRF", char_order=self.order, **options), names


@dataclass(frozen=True, kw_only=True)
class ChrF(Metric):
    """sacreBLEU's corpus chrF, from 0 to 100: the F-score of the mean precision and recall of character n-grams.

    Attributes:
        order: the longest n-gram of characters. White space is left out.
        word_order: the longest n-gram of words; 2 makes it chrF++.
        beta: how many times as much recall counts as precision.
    """

    order: int = 6
    word_order: int = 0
    beta: float = 2
    lowercase: bool = False
    folds = (sums,)
    default_name = "chrf"

    def __post_init__(self) -> None:
        check_number(self, "order", 1, 100, whole=True)
        check_number(self, "word_order", 0, 100, whole=True)
        check_number(self, "beta", 0, 1e100)

    @property
    def statistic(self) -> Statistic:
        return CharacterGrams(self.order, self.word_order, self.beta, self.lowercase)

    def score(self, rows: Rows) -> Exact:
        totals = rows.totals(sums)
        if not totals["true_1"]:
            raise Undefined(_NO_REFERENCES)
        counts = ([totals[f"{name}_{n}"] for name in _CHRF_COUNTS] for n in range(1, self.order + self.word_order + 1))
        shares = [(quotient(hit, said), quotient(hit, true)) for said, true, hit in counts if said and true]
        if not any(precision for precision, _ in shares):
            return 0
        precision, recall = (sum(side) / len(shares) for side in zip(*shares, strict=True))
        square = Fraction(self.beta) ** 2
        return 100 * (1 + square) * precision * recall / (square * precision + recall)


register(bleu=BLEU(), chrf=ChrF(), **{"chrf++": ChrF(word_order=2)})
