"""Word and character error rates, and the substitutions, deletions and insertions that they add up."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.errors import InputError, require
from steelyard.inputs.batch import Batch
from steelyard.metrics.evidence import ExampleErrors, MarkedText
from steelyard.metrics.means import MeanOverPositions, sums
from steelyard.metrics.protocol import Metric, Statistic, check_choice, ratio, spell_metric
from steelyard.metrics.registry import register
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.text.match_statistics import EXTRA, read_texts, unsplit_references
from steelyard.metrics.text.normalizers import TRANSCRIPT_RULES, transcript_normalizer
from steelyard.metrics.text.scripts import mixed_words
from steelyard.metrics.text.tokenizing import NO_REFERENCES, NO_SPACES, WORD_TOKENIZERS, TokenizingMean
from steelyard.record.columns import ADVICE
from steelyard.record.exact import Exact
from steelyard.record.rows import Rows

_UNITS: dict[str, Callable[[str], Sequence[str]]] = {"word": str.split, "mixed": mixed_words, "character": str.strip}
_KINDS = {"substitutions": "replace", "deletions": "delete", "insertions": "insert"}  # with RapidFuzz's names


def _read_transcripts(batch: Batch, normalize: str | None) -> tuple[list[str], list[str]]:
    """Return the references and the predictions, normalised once for all the statistics of a batch."""
    key = _read_transcripts, normalize
    if key not in batch.shared:
        preds, references = read_texts(batch)
        if max(map(len, references)) > 1:
            raise InputError("target takes one string an example, not several references or a list of words")
        plain = transcript_normalizer(normalize)
        batch.shared[key] = [plain(own[0]) for own in references], list(map(plain, preds))
    transcripts: tuple[list[str], list[str]] = batch.shared[key]
    return transcripts


@dataclass(frozen=True)
class Edits(Statistic):
    """The fewest edits from the reference to the prediction (`sum`), and the reference's length (`count`).

    With `by_kind`, a column for each kind of edit takes the place of `sum`. For words, its advice is how many letters
    of the reference white space does not split into words.
    """

    unit: str
    normalize: str | None = None
    by_kind: bool = False

    def measure(self, batch: Batch) -> Rows:
        levenshtein = require("rapidfuzz", EXTRA).distance.Levenshtein
        expected, predicted = (list(map(_UNITS[self.unit], side)) for side in _read_transcripts(batch, self.normalize))
        if self.by_kind:
            tags = [Counter(edit.tag for edit in own) for own in map(levenshtein.editops, expected, predicted)]
            columns = {kind: np.array([own[tag] for own in tags], np.int32) for kind, tag in _KINDS.items()}
        else:
            columns = {"sum": np.fromiter(map(levenshtein.distance, expected, predicted), np.int32)}
        columns["count"] = np.fromiter(map(len, expected), np.int32)
        return Rows({**columns, ADVICE: unsplit_references(batch)} if self.unit == "word" else columns)

    def mark(self, reference: str, prediction: str) -> tuple[MarkedText, MarkedText]:
        """Return both texts as they are compared, with what the edits take from one and put in the other marked."""
        old, new = (_UNITS[self.unit](transcript_normalizer(self.normalize)(text)) for text in (reference, prediction))
        steps = require("rapidfuzz", EXTRA).distance.Levenshtein.opcodes(old, new)
        gap = "" if self.unit == "character" else " "
        return (
            _joined([(old[step.src_start : step.src_end], step.tag != "equal") for step in steps], gap),
            _joined([(new[step.dest_start : step.dest_end], step.tag != "equal") for step in steps], gap),
        )


def _joined(stretches: Sequence[tuple[Sequence[str], bool]], gap: str) -> MarkedText:
    spans = [span for units, wrong in stretches if units for span in ((gap, False), (gap.join(units), wrong))]
    return MarkedText(spans[1:])


@dataclass(frozen=True, kw_only=True)
class TranscriptMetric(Metric):
    """A metric of the edits between a transcript and its reference.

    Attributes:
        normalize: None or `"none"` takes texts as they are. `"basic"` lowers the case, and drops punctuation, symbols
            and what stands in brackets. `"english"` also evens out numbers, contractions and British spellings, and
            drops fillers such as "uh". These are Whisper's rules, except that `"basic"` keeps the marks on letters.
    """

    normalize: str | None = None
    target_kind = "texts"

    def __post_init__(self) -> None:
        check_choice(self, "normalize", (None, "none", *TRANSCRIPT_RULES))
        if self.normalize == "none":
            object.__setattr__(self, "normalize", None)


@dataclass(frozen=True, kw_only=True)
class ErrorRate(TranscriptMetric, MeanOverPositions):
    """The edits in the whole set, over the length of its references.

    Attributes:
        only: count just the `"substitutions"`, `"deletions"` or `"insertions"`. The three add up to the whole rate.
    """

    only: str | None = None
    bounds = (0, math.inf)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "only", (None, *_KINDS))

    @property
    def default_name(self) -> str:
        return super().default_name if self.only is None else f"{super().default_name}_{self.only}"

    @property
    @abstractmethod
    def statistic(self) -> Edits: ...

    def _edits(self, unit: str) -> Edits:
        return Edits(unit, self.normalize, by_kind=self.only is not None)

    def score(self, rows: Rows) -> Exact:
        totals = rows.totals(sums)
        return ratio(totals[self.only or "sum"], totals["count"], NO_REFERENCES)

    def score_resamples(self, resamples: Resamples) -> Any:
        return resamples.total(resamples.rows[self.only or "sum"]) / resamples.total(resamples.rows["count"])

    def example_errors(self, rows: Rows) -> ExampleErrors:
        return ExampleErrors(self.only or "edits", rows[self.only or "sum"], mark=self.statistic.mark)


@dataclass(frozen=True, kw_only=True)
class WER(TokenizingMean, ErrorRate):
    """The word error rate: all substituted, deleted and inserted words, divided by the references' words.

    0 is perfect, and insertions can take it past 1. Words are parted by white space; case and punctuation count unless
    `normalize` is given. Scripts without spaces need `tokenize`: `"mixed"` to take each of their letters as a word, or
    `"none"`.

    >>> import steelyard as sy
    >>> sy.evaluate([WER()], preds=["a cat sat", "down"], target=["the cat sat", "down"])["wer"]
    0.25
    """

    tokenize: str | None = None

    def _remedy(self) -> str:
        return (
            f"{NO_SPACES}; use {spell_metric('cer')}, or {spell_metric('wer(tokenize=mixed)')} to take each of its "
            "letters as a word, or tokenize=none to split at white space alone"
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "tokenize", WORD_TOKENIZERS)

    @property
    def statistic(self) -> Edits:
        return self._edits("mixed" if self.tokenize == "mixed" else "word")


@dataclass(frozen=True, kw_only=True)
class CER(ErrorRate):
    """The character error rate: all substituted, deleted and inserted characters, divided by those of the references.

    A character is a Unicode code point. White space counts, except at the two ends of a text.
    """

    @property
    def statistic(self) -> Edits:
        return self._edits("character")


@dataclass(frozen=True, kw_only=True)
class EditCounts(TranscriptMetric):
    """The numbers of hits, substitutions, deletions and insertions in the whole set, as jiwer aligns the texts.

    Attributes:
        unit: `"word"`, `"character"`, or `"mixed"` for words with each letter of a script without spaces as one.
    """

    unit: str = "word"
    folds = (sums,)
    greater_is_better = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "unit", _UNITS)

    @property
    def default_name(self) -> str:
        return f"{self.unit}_edits"

    @property
    def statistic(self) -> Statistic:
        return Edits(self.unit, self.normalize, by_kind=True)

    def score(self, rows: Rows) -> dict[str, Exact]:
        totals = rows.totals(sums)
        hits = totals["count"] - totals["substitutions"] - totals["deletions"]
        return {"hits": hits, **{kind: totals[kind] for kind in _KINDS}}


register(wer=WER(), **{f"wer_{kind}": WER(only=kind) for kind in _KINDS})
register(cer=CER(), **{f"cer_{kind}": CER(only=kind) for kind in _KINDS})
register(word_edits=EditCounts(), character_edits=EditCounts(unit="character"))
