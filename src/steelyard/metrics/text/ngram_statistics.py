"""The n-grams that a prediction shares with its references, for BLEU and chrF."""

from __future__ import annotations

import operator
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from steelyard.errors import InputError, require
from steelyard.inputs.batch import Batch
from steelyard.metrics.counts import PREDICTED, SUPPORT, TRUE_POSITIVES
from steelyard.metrics.protocol import Statistic
from steelyard.metrics.text.match_statistics import EXTRA, read_texts, unsplit_references
from steelyard.record.columns import ADVICE
from steelyard.record.rows import Rows

# sacreBLEU's SentencePiece tokenizers are left out, as they download a model.
BLEU_TOKENIZERS = ("13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none")
CHRF_COUNTS = (PREDICTED, SUPPORT, TRUE_POSITIVES)
PREDICTION_LENGTH, REFERENCE_LENGTH = f"{PREDICTED}_length", f"{SUPPORT}_length"


def ngrams(tokens: list[str], n: int) -> list[tuple[str, ...]]:
    """Return every run of n tokens."""
    return list(zip(*(tokens[start:] for start in range(n)), strict=False)) if len(tokens) >= n else []


@cache
def _bleu(order: int, tokenize: str, lowercase: bool) -> Any:
    """Return sacreBLEU's scorer. There is one for each configuration, because it holds its tokenizer's cache."""
    options = {"force": True, "effective_order": True}  # these silence warnings, and change no count
    try:
        return require("sacrebleu", EXTRA).BLEU(lowercase, tokenize=tokenize, max_ngram_order=order, **options)
    except RuntimeError as error:  # a tokenizer whose own package is missing
        raise InputError(" ".join(str(error).split())) from error


@dataclass(frozen=True)
class WordGrams(Statistic):
    """The lengths of the prediction and the nearest reference; and for each n, the n-grams predicted and matched.

    Its advice is how many letters of a reference white space does not split into words.
    """

    order: int = 4
    tokenize: str = "13a"
    lowercase: bool = False

    def measure(self, batch: Batch) -> Rows:
        segments = map(_bleu(self.order, self.tokenize, self.lowercase).sentence_score, *read_texts(batch))
        counts = np.array([(own.sys_len, own.ref_len, *own.counts, *own.totals) for own in segments], np.int32)
        names = [f"{name}_{n}" for name in (TRUE_POSITIVES, PREDICTED) for n in range(1, self.order + 1)]
        columns = dict(zip([PREDICTION_LENGTH, REFERENCE_LENGTH, *names], counts.T, strict=True))
        return Rows({**columns, ADVICE: unsplit_references(batch)})


def _chrf_words(text: str) -> list[str]:
    """Return the words, each with one mark parted from its end, or failing that from its start."""
    words: list[str] = []
    for word in text.split():
        cut = -1 if word[-1] in string.punctuation else 1 if word[0] in string.punctuation else 0
        words += filter(None, (word[:cut], word[cut:]))
    return words


def _chrf_counts(predicted: Counter[Any], reference: Counter[Any]) -> tuple[int, int, int]:
    """Return the `CHRF_COUNTS` of one order. If the reference is too short for it, the prediction does not count."""
    shared = predicted.keys() & reference.keys()
    matched = sum(map(min, map(predicted.__getitem__, shared), map(reference.__getitem__, shared)))
    return predicted.total() if reference else 0, reference.total(), matched


def chrf(counts: Iterable[Sequence[Any]], beta: float) -> float:
    """Return chrF from the `CHRF_COUNTS` of each order. It rounds where sacreBLEU does, so every digit is the same."""
    precision, recall, orders = 0.0, 0.0, 0
    for predicted, reference, matched in counts:
        if predicted and reference:
            precision, recall, orders = precision + matched / predicted, recall + matched / reference, orders + 1
    if not precision:
        return 0.0
    precise, found = precision / orders, recall / orders
    return 100 * ((1 + beta**2) * precise * found / (beta**2 * precise + found))


@dataclass(frozen=True)
class CharacterGrams(Statistic):
    """For each order of characters and then of words, the n-grams in the prediction, the best reference, and both.

    They are counted here, since sacreBLEU has no public way to these counts. Tests hold the scores equal to its own.
    """

    order: int = 6
    word_order: int = 0
    beta: float = 2
    lowercase: bool = False

    def _bags(self, text: str) -> list[Counter[Any]]:
        text = text.lower() if self.lowercase else text
        letters, words = "".join(text.split()), _chrf_words(text) if self.word_order else []
        bags: list[Counter[Any]] = [Counter(letters)]
        grams: Sequence[str] = letters
        for start in range(1, self.order):
            grams = list(map(operator.add, grams, letters[start:]))
            bags.append(Counter(grams))
        return bags + [Counter(ngrams(words, n)) for n in range(1, self.word_order + 1)]

    def measure(self, batch: Batch) -> Rows:
        best = []
        for pred, references in zip(*read_texts(batch), strict=True):
            predicted = self._bags(pred)
            each = (list(map(_chrf_counts, predicted, self._bags(reference))) for reference in references)
            best.append(max(each, key=lambda counts: chrf(counts, self.beta)))
        names = [f"{name}_{n}" for n in range(1, self.order + self.word_order + 1) for name in CHRF_COUNTS]
        return Rows(dict(zip(names, np.array(best, np.int32).reshape(batch.size, -1).T, strict=True)))
