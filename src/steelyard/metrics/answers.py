"""Exact match and token F1 of short answers."""

from __future__ import annotations

import re
import string
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from steelyard.core.batch import Batch
from steelyard.core.protocol import Statistic
from steelyard.core.rows import Rows, offsets_of
from steelyard.errors import InputError
from steelyard.metrics.classes import Outputs, read_labels
from steelyard.metrics.means import MeanOverPositions, sums
from steelyard.metrics.proportions import wilson
from steelyard.metrics.registry import check_choice, register
from steelyard.metrics.texts import one_score_each, overlap_f1, read_texts

_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]+")
_ARTICLES = re.compile(r"\b(?:an?|the)\b")


def _as_squad(text: str) -> str:
    return " ".join(_ARTICLES.sub(" ", _PUNCTUATION.sub("", text.lower())).split())


_NORMALIZERS: dict[str | None, Callable[[str], str]] = {None: str, "squad": _as_squad}


def _read_answers(batch: Batch, normalize: str | None) -> list[tuple[str, list[str]]]:
    """Each prediction with its references. A question without references has the empty answer."""
    key, plain = (_read_answers, normalize), _NORMALIZERS[normalize]
    if key not in batch.shared:
        pairs = zip(*read_texts(batch, may_lack_reference=True), strict=True)
        batch.shared[key] = [(plain(pred), list(map(plain, references)) or [""]) for pred, references in pairs]
    answers: list[tuple[str, list[str]]] = batch.shared[key]
    return answers


@dataclass(frozen=True)
class Matches(Statistic):
    """Whether the prediction is one of the references, as `sum`, with a `count` of 1."""

    normalize: str | None = None

    def measure(self, batch: Batch) -> Rows:
        if self.normalize is None and all(batch[name].dtype.kind != "O" for name in ("target", "preds")):
            return _matching_ids(batch)
        return one_score_each([pred in references for pred, references in _read_answers(batch, self.normalize)])


def _matching_ids(batch: Batch) -> Rows:
    if batch["target"].ndim > 1 and batch["target"].shape[1:] != batch["preds"].shape[1:] != ():
        raise InputError(
            f"preds has shape {batch['preds'].shape} and target has {batch['target'].shape}; "
            "ids are compared place by place, so decode sequences of other lengths to strings"
        )
    outputs = Outputs.read(batch, "preds")
    wrong, offsets = read_labels(outputs.positions, "preds") != outputs.target, outputs.positions.offsets
    if offsets is None:
        return one_score_each(~wrong)
    some = np.diff(offsets) > 0
    return Rows(one_score_each(np.diff(offsets_of(wrong)[offsets])[some] == 0).columns, offsets_of(some))


@dataclass(frozen=True)
class TokenOverlap(Statistic):
    """The prediction's best token F1 over the references, as `sum`, with a `count` of 1."""

    normalize: str | None = None

    def measure(self, batch: Batch) -> Rows:
        scores = []
        for pred, references in _read_answers(batch, self.normalize):
            said = pred.split()
            scores.append(max(1.0 if true == said else overlap_f1(said, true) for true in map(str.split, references)))
        return one_score_each(scores)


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

    def __post_init__(self) -> None:
        check_choice(self, "normalize", _NORMALIZERS)


@dataclass(frozen=True, kw_only=True)
class ExactMatch(AnswerMetric):
    """The share of predictions that equal a reference: to the letter, or after SQuAD's normalisation if asked.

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
class AnswerF1(AnswerMetric):
    """The mean F1 of the words that a prediction shares with its best reference, after SQuAD's normalisation.

    Two empty answers score 1. `normalize=None` compares the words as they are.
    """

    normalize: str | None = "squad"

    @property
    def statistic(self) -> Statistic:
        return TokenOverlap(self.normalize)


register(exact_match=ExactMatch(), exact_match_squad=ExactMatch(normalize="squad"), answer_f1=AnswerF1())
