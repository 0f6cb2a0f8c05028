"""Scores of generated text: exact match, answer F1, ROUGE, BLEU and chrF."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import require
from steelyard.metrics.confidence import wilson
from steelyard.metrics.counts import PREDICTED, SUPPORT, TRUE_POSITIVES
from steelyard.metrics.evidence import ExampleErrors
from steelyard.metrics.means import MeanOverPositions, scores_from_sums, sums
from steelyard.metrics.protocol import Metric, Statistic, Undefined, check_choice, check_number, spell_metric
from steelyard.metrics.registry import register, register_numbered
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import SampleSize, trials_of_flags
from steelyard.metrics.text.match_statistics import EXTRA, NORMALIZERS, Matches, TokenOverlap
from steelyard.metrics.text.ngram_statistics import (
    BLEU_TOKENIZERS,
    CHRF_COUNTS,
    PREDICTION_LENGTH,
    REFERENCE_LENGTH,
    CharacterGrams,
    WordGrams,
    chrf,
)
from steelyard.metrics.text.rouge_statistics import HAS_LINES, ROUGE_TOKENIZERS, RougeScores
from steelyard.metrics.text.tokenizing import (
    NO_REFERENCES,
    NO_SPACES,
    WORD_TOKENIZERS,
    TokenizingMean,
    TokenizingMetric,
)
from steelyard.record.rows import Rows


@dataclass(frozen=True, kw_only=True)
class AnswerMetric(MeanOverPositions):
    """The mean over examples of the best score against any of an example's references, from 0 to 1.

    An empty list of references marks a question with no answer, where only an empty prediction is right.

    Attributes:
        normalize: None takes texts as they are. `"squad"` lowers the case, drops ASCII punctuation and the words
            a, an and the, and evens out white space.
    """

    normalize: str | None = None
    greater_is_better = True
    bounds = (0, 1)
    target_kind = "texts"

    def __post_init__(self) -> None:
        check_choice(self, "normalize", NORMALIZERS)

    def sample_size(self, rows: Rows) -> SampleSize:
        return SampleSize(trials_of_flags(rows, rows["sum"]))

    def example_errors(self, rows: Rows) -> ExampleErrors:
        return ExampleErrors(f"1 - {self.default_name}", 1 - rows["sum"])


@dataclass(frozen=True, kw_only=True)
class ExactMatch(AnswerMetric):
    """The share of predictions that equal a reference, either exactly or after SQuAD's normalisation.

    Sequences of token ids match if they agree at every position that is neither masked nor `ignore_index`.

    >>> import steelyard as sy
    >>> dict(sy.evaluate(["exact_match", "exact_match_squad"], preds=["the Nile."], target=[["Nile", "Nile river"]]))
    {'exact_match': 0.0, 'exact_match_squad': 1.0}
    """

    @property
    def statistic(self) -> Statistic:
        return Matches(self.normalize)

    def interval(self, rows: Rows, level: float) -> tuple[float, float] | None:
        totals = rows.totals(sums)
        return wilson(totals["sum"], totals["count"], level)


@dataclass(frozen=True, kw_only=True)
class AnswerF1(TokenizingMean, AnswerMetric):
    """The mean F1 of the words that a prediction shares with its best reference, after SQuAD's normalisation.

    Two empty answers score 1. `normalize=None` compares the words as they are. `tokenize` is as for `WER`.
    """

    normalize: str | None = "squad"
    tokenize: str | None = None

    def _remedy(self) -> str:
        return (
            f"{NO_SPACES}; use {spell_metric('answer_f1(tokenize=mixed)')} to take each of its letters as a word, "
            "or tokenize=none to split at white space alone"
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "tokenize", WORD_TOKENIZERS)

    @property
    def statistic(self) -> Statistic:
        return TokenOverlap(self.normalize, self.tokenize == "mixed")


@dataclass(frozen=True)
class ROUGE(TokenizingMean):
    """The mean F1, from 0 to 1, of the n-grams or the longest subsequence shared with the best reference.

    A text without words scores 0.

    Attributes:
        order: n; `"L"`, which takes a text as one sequence; or `"Lsum"`, which takes each line as a sentence.
        tokenize: `"ascii"` takes the runs of a to z and 0 to 9 in lower case, as rouge-score does. `"unicode"` takes
            the words of any script, and each letter of Chinese, Japanese, Thai and others that have no spaces. `"none"`
            parts at white space and keeps the case. The default is `"ascii"`, for references that need no more.
        stem: whether to compare the words' stems, by Porter's rules for English.
    """

    order: int | str = "L"
    tokenize: str | None = None
    stem: bool = False
    greater_is_better = True
    bounds = (0, 1)

    def _remedy(self) -> str:
        return (
            'a language that needs letters outside a to z, which ROUGE drops; pass tokenize="unicode" to keep them, as '
            f'in {spell_metric("rouge_l(tokenize=unicode)")}, or tokenize="ascii" to drop them as rouge-score does'
        )

    def __post_init__(self) -> None:
        if isinstance(self.order, str):
            check_choice(self, "order", ("L", "Lsum"))
        else:
            check_number(self, "order", 1, whole=True)
        check_choice(self, "tokenize", (None, *ROUGE_TOKENIZERS))
        check_choice(self, "stem", (False, True))

    @property
    def default_name(self) -> str:
        return f"rouge_{self.order}".lower()

    @property
    def statistic(self) -> Statistic:
        return RougeScores(self.order, self.tokenize or "ascii", bool(self.stem))

    def notes(self, rows: Rows) -> list[str]:
        advice = 'ROUGE dropped many letters outside a to z, as rouge-score does; ROUGE(tokenize="unicode") keeps them'
        notes = super().notes(rows) or ([advice] if self.tokenize is None and rows.totals(sums)["lost"] else [])
        if self.order == "Lsum" and HAS_LINES not in rows.facts:
            notes.append("no text has a line break, so rouge_lsum equals rouge_l; put each sentence on its own line")
        return notes

    def example_errors(self, rows: Rows) -> ExampleErrors:
        return ExampleErrors(f"1 - {self.default_name}", 1 - rows["sum"])


@dataclass(frozen=True, kw_only=True)
class BLEU(TokenizingMetric):
    """sacreBLEU's corpus BLEU, from 0 to 100: the geometric mean of n-gram precisions, with a penalty for brevity.

    An order with no match is smoothed as sacreBLEU does by default. That depends on the size of the counts, so weights
    are refused.

    Attributes:
        order: the longest n-gram.
        tokenize: `"13a"`, `"intl"`, `"zh"`, `"ja-mecab"`, `"ko-mecab"`, `"char"`, or `"none"` for white space alone.
            The default is `"13a"`, for references that have spaces between their words.
    """

    order: int = 4
    tokenize: str | None = None
    lowercase: bool = False
    _size = REFERENCE_LENGTH
    folds = (sums,)
    takes_weights = False
    bounds = (0, 100)
    greater_is_better = True

    def _remedy(self) -> str:
        return (
            f"{NO_SPACES}; use {spell_metric('bleu(tokenize=zh)')} for Chinese, tokenize=ja-mecab for Japanese, "
            "tokenize=char for any of them, or tokenize=13a to split at white space and punctuation alone"
        )

    def __post_init__(self) -> None:
        check_number(self, "order", 1, 100, whole=True)
        check_choice(self, "tokenize", (None, *BLEU_TOKENIZERS))

    @property
    def statistic(self) -> Statistic:
        return WordGrams(self.order, self.tokenize or "13a", self.lowercase)

    def score(self, rows: Rows) -> float:
        self._check_script(rows)
        totals = rows.totals(sums)
        lengths = int(totals[PREDICTION_LENGTH]), int(totals[REFERENCE_LENGTH])
        if not any(lengths):
            raise Undefined(NO_REFERENCES)
        orders = range(1, self.order + 1)
        matched, predicted = ([totals[f"{name}_{n}"] for n in orders] for name in (TRUE_POSITIVES, PREDICTED))
        result = require("sacrebleu", EXTRA).BLEU.compute_bleu(
            matched, predicted, *lengths, smooth_method="exp", max_ngram_order=self.order
        )
        return min(float(result.score), 100.0)  # its logarithms take a perfect score a few steps past 100

    def score_resamples(self, resamples: Resamples) -> Array:
        return scores_from_sums(self, resamples)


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
    bounds = (0, 100)
    greater_is_better = True
    target_kind = "texts"

    def __post_init__(self) -> None:
        check_number(self, "order", 1, 100, whole=True)
        check_number(self, "word_order", 0, 100, whole=True)
        check_number(self, "beta", 0, 1e100)

    @property
    def statistic(self) -> Statistic:
        return CharacterGrams(self.order, self.word_order, self.beta, self.lowercase)

    def score(self, rows: Rows) -> float:
        totals = rows.totals(sums)
        if not totals[f"{SUPPORT}_1"]:
            raise Undefined(NO_REFERENCES)
        orders = range(1, self.order + self.word_order + 1)
        return chrf(([totals[f"{name}_{n}"] for name in CHRF_COUNTS] for n in orders), self.beta)

    def score_resamples(self, resamples: Resamples) -> Array:
        return scores_from_sums(self, resamples)

    def example_errors(self, rows: Rows) -> ExampleErrors:
        orders = range(1, self.order + self.word_order + 1)
        counts = np.array([[rows[f"{name}_{n}"] for name in CHRF_COUNTS] for n in orders]).transpose(2, 0, 1)
        return ExampleErrors("100 - chrf", np.array([100 - chrf(own.tolist(), self.beta) for own in counts]))


register(exact_match=ExactMatch(), exact_match_squad=ExactMatch(normalize="squad"), answer_f1=AnswerF1())
register(rouge_l=ROUGE("L"), rouge_1=ROUGE(1), rouge_2=ROUGE(2), rouge_lsum=ROUGE("Lsum"))
register_numbered("rouge_{}", ROUGE)
register(bleu=BLEU(), chrf=ChrF(), **{"chrf++": ChrF(word_order=2)})
