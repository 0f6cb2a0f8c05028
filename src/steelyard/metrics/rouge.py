"""ROUGE-N and ROUGE-L."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from steelyard.core.batch import Batch
from steelyard.core.protocol import Statistic
from steelyard.core.rows import Rows
from steelyard.errors import require
from steelyard.metrics.means import MeanOverPositions, sums
from steelyard.metrics.registry import check_choice, check_number, register, register_numbered
from steelyard.metrics.texts import EXTRA, one_score_each, overlap_f1, read_texts

_ASCII_WORD = re.compile("[a-z0-9]+")
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_TOLERATED_LOSS = 0.1  # the share of an example's letters that may be dropped in silence, as for a few accents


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
_TOKENIZERS: dict[str, Callable[[str], list[str]]] = {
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
            split, pairs = _TOKENIZERS[self.tokenize], list(zip(*read_texts(batch), strict=True))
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


@dataclass(frozen=True)
class ROUGE(MeanOverPositions):
    """The mean F1, from 0 to 1, of the n-grams (or for L, the longest subsequence) shared with the best reference.

    Words are not stemmed, and a text is one sequence however many sentences it has. A text without words scores 0.

    Attributes:
        order: n, or `"L"`.
        tokenize: `"ascii"` takes the runs of a to z and 0 to 9 in lower case, as rouge-score does; the report warns if
            that loses many letters. `"unicode"` takes the words of any script, and each letter of Chinese, Japanese,
            Thai and others that have no spaces. `"none"` parts at white space and keeps the case.
    """

    order: int | str = "L"
    tokenize: str = "ascii"
    greater_is_better = True

    def __post_init__(self) -> None:
        if isinstance(self.order, str):
            check_choice(self, "order", ("L",))
        else:
            check_number(self, "order", 1, whole=True)
        check_choice(self, "tokenize", _TOKENIZERS)

    @property
    def default_name(self) -> str:
        return f"rouge_{self.order}".lower()

    @property
    def statistic(self) -> Statistic:
        return RougeScores(self.order, self.tokenize)

    def notes(self, rows: Rows) -> list[str]:
        advice = 'ROUGE dropped many letters outside a to z, as rouge-score does; ROUGE(tokenize="unicode") keeps them'
        return [advice] if rows.totals(sums)["lost"] else []


register(rouge_l=ROUGE("L"), rouge_1=ROUGE(1), rouge_2=ROUGE(2))
register_numbered("rouge_{}", ROUGE)
