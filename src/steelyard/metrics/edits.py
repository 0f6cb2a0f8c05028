"""Word and character error rates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from steelyard.core.batch import Batch
from steelyard.core.exact import Exact
from steelyard.core.protocol import Statistic, ratio
from steelyard.core.rows import Rows
from steelyard.errors import InputError, require
from steelyard.metrics.means import MeanOverPositions, sums
from steelyard.metrics.registry import register
from steelyard.metrics.texts import EXTRA, read_texts


@dataclass(frozen=True)
class Edits(Statistic):
    """The fewest edits from the reference to the prediction (`sum`), and the reference's length (`count`)."""

    unit: str

    def measure(self, batch: Batch) -> Rows:
        distance = require("rapidfuzz", EXTRA).distance.Levenshtein.distance
        preds, references = read_texts(batch)
        if max(map(len, references)) > 1:
            raise InputError("target takes one string an example, not several references or a list of words")
        units = str.split if self.unit == "word" else str.strip
        true = [units(own[0]) for own in references]
        edits = map(distance, true, map(units, preds))
        return Rows({"sum": np.fromiter(edits, np.int32), "count": np.fromiter(map(len, true), np.int32)})


@dataclass(frozen=True, kw_only=True)
class WER(MeanOverPositions):
    """The words substituted, dropped and inserted in the whole set, over the words in its references.

    0 is perfect, and insertions can take it past 1. Words are parted by white space; case and punctuation count.

    >>> import steelyard as sy
    >>> sy.evaluate([WER()], preds=["a cat sat", "down"], target=["the cat sat", "down"])["wer"]
    0.25
    """

    statistic = Edits("word")

    def score(self, rows: Rows) -> Exact:
        totals = rows.totals(sums)
        return ratio(totals["sum"], totals["count"], "the references are empty")


@dataclass(frozen=True, kw_only=True)
class CER(WER):
    """The characters substituted, dropped and inserted in the whole set, over the characters in its references.

    A character is a Unicode code point. White space counts, except at the two ends of a text.
    """

    statistic = Edits("character")


register(wer=WER(), cer=CER())
