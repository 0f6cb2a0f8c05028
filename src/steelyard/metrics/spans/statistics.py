"""The spans in sequences of tags, and how many of each type were there, were predicted, and were right."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, option
from steelyard.inputs.batch import Batch, Positions
from steelyard.metrics.classification.classes import read_labels
from steelyard.metrics.classification.outputs import ClassOutputs
from steelyard.metrics.counts import PREDICTED, SUPPORT, TRUE_POSITIVES, Counts, ResampledCounts
from steelyard.metrics.protocol import Statistic
from steelyard.metrics.resamples import Resamples, sums_by_key
from steelyard.metrics.spans.kernels import BAD, BEGIN, END, INSIDE, OUTSIDE, SINGLE, count_spans
from steelyard.record.columns import distinct, to_column
from steelyard.record.exact import totals_by
from steelyard.record.rows import Rows, Totals, once_for_rows

SCHEMES = {"conlleval": "OBIESLUM", "iob2": "OBI", "iobes": "OBIESM"}  # the letters of each, by rising strictness
_ROLES = {"O": OUTSIDE, "B": BEGIN, "I": INSIDE, "M": INSIDE, "E": END, "L": END, "S": SINGLE, "U": SINGLE}
_TAG = re.compile(r"O|[BIESLUM](?:[-_](.+))?", re.DOTALL)
_SUFFIX_TAG = re.compile(r"(.+)[-_]([BIESLUM])", re.DOTALL)
MAY_BE_SUFFIXED, PREFIXED = "a tag may have its role after its type", "a tag has its role before its type"
_UNTYPED = "_"  # the type of a bare B or I
_COUNTS = (TRUE_POSITIVES, SUPPORT, PREDICTED)
_TYPES = "the types of span"


def is_tag(text: str) -> bool:
    """Return whether the text is a tag of the scheme IOB, IOBES, BILOU or BMES, with its role before its type."""
    return _TAG.fullmatch(text) is not None


def is_tag_in_either_order(text: str) -> bool:
    """Return whether the text is a tag with its role before its type, as in B-PER, or after it, as in PER-B."""
    return is_tag(text) or _SUFFIX_TAG.fullmatch(text) is not None


def _note_order(batch: Batch, tags: Sequence[Any]) -> None:
    """Note whether these tags could be read from their other end. Only the whole set can tell, so facts only add."""
    for tag in tags:
        if isinstance(tag, str) and len(tag) > 1 and is_tag(tag):
            if not _SUFFIX_TAG.fullmatch(tag):
                batch.note(PREFIXED, True)
            elif tag[-1] in "BI":  # B-L and I-L are a span of the type L, since nobody calls two types B and I
                batch.note(MAY_BE_SUFFIXED, True)


def _parse(tag: Any, scheme: str, suffix: bool) -> tuple[int, str]:
    if suffix and isinstance(tag, str) and len(tag) > 1:
        parts = _SUFFIX_TAG.fullmatch(tag)
        tag = parts and f"{parts[2]}-{parts[1]}"
    match = _TAG.fullmatch(tag) if isinstance(tag, str) else None
    if match is None or tag[0] not in SCHEMES[scheme]:
        return BAD, ""
    return _ROLES[tag[0]], "" if tag == "O" else match.group(1) or _UNTYPED


@lru_cache(maxsize=64)
def _parse_all(tags: tuple[Any, ...], scheme: str, suffix: bool) -> tuple[Array, Array, Array]:
    """Return each tag's role; the types in order, with "" first; and each tag's index among them."""
    parsed = [_parse(tag, scheme, suffix) for tag in tags]
    types, type_of_tag = np.unique(np.array(["", *(kind for _, kind in parsed)], object), return_inverse=True)
    return np.array([role for role, _ in parsed], np.int8), types, type_of_tag[1:]


def _read_tags(batch: Batch) -> tuple[Positions, Sequence[Any], dict[str, Array]]:
    """Return the positions that count, the distinct tags, and the index among them of each target and prediction."""
    if batch["target"].ndim != 2:
        raise InputError(
            f"target has shape {batch['target'].shape}; give a list of tags for each sentence, "
            'as in [["B-PER", "I-PER"], ["O"]], or ids of shape (sentences, positions)'
        )
    outputs = ClassOutputs.read(batch, "preds", "logits", "probs", "scores")
    positions, tags = outputs.positions, batch.inputs.classes
    if outputs.kind != "preds" and not outputs.width:
        raise InputError(f"needs a value for each tag on the last axis of {outputs.kind}")
    predicted = outputs.summary("top")[0] if outputs.width else read_labels(positions, "preds")
    sides = {"target": outputs.target, outputs.kind: predicted}
    if tags is not None:
        return positions, tags, sides
    if len(predicted) and any(side.dtype.kind != "O" for side in sides.values()):
        raise InputError(
            f"ids do not say where spans begin; pass the tags in their order in {option('classes')}, as O, B-PER, ..."
        )
    index = {tag: at for at, tag in enumerate(sorted({*outputs.target.tolist(), *predicted.tolist()}))}
    codes = {
        name: np.fromiter(map(index.__getitem__, side.tolist()), np.intp, len(side)) for name, side in sides.items()
    }
    return positions, list(index), codes


@dataclass(frozen=True)
class Spans(Statistic):
    """For each `type` in a sentence, how many spans of it the target has, the prediction has, and both have.

    A sentence without spans has one entry of zeros, which tells it from filler.
    """

    scheme: str = "conlleval"
    suffix: bool = False
    reductions = ("top",)

    def measure(self, batch: Batch) -> Rows:
        positions, tags, sides = _read_tags(batch)
        roles, types, type_of_tag = _parse_all(tuple(tags), self.scheme, self.suffix)
        _note_order(batch, tags)
        for name, codes in sides.items():
            self._check(positions, name, codes, tags, roles)
        target, predicted = (codes.astype(np.intp, copy=False) for codes in sides.values())
        offsets = np.arange(batch.size + 1) if positions.offsets is None else positions.offsets
        strictness = list(SCHEMES).index(self.scheme)
        kinds, counts, offsets = count_spans(target, predicted, offsets, roles, type_of_tag, strictness)
        return Rows({"type": types[kinds], **dict(zip(_COUNTS, counts, strict=True))}, offsets)

    def _check(self, positions: Positions, name: str, codes: Array, tags: Sequence[Any], roles: Array) -> None:
        example = "PER-B" if self.suffix else "B-PER (for PER-B, pass suffix=True to the metric)"
        positions.flag(
            roles[codes] == BAD,
            lambda at, who: (
                f"{tags[codes[at]]!r} in {name} of {who} is not a tag of the scheme {self.scheme!r}; "
                f"use O, or one of {', '.join(SCHEMES[self.scheme][1:])} and a type, as in {example}"
            ),
        )


@once_for_rows
def with_type_ids(rows: Rows) -> Rows:
    """Return the rows with numbers for their types, which a resample counts faster than text."""
    types, ids = distinct(to_column(rows["type"])) if len(rows["type"]) else ([], np.zeros(0, np.int32))
    return dataclasses.replace(rows, columns={**rows.columns, "type": ids}, facts={**rows.facts, _TYPES: types})


def span_counts(rows: Rows) -> Totals:
    """Return the true positives, the support and the predicted spans of each type that occurs."""
    rows = rows if _TYPES in rows.facts else with_type_ids(rows)
    types, weight = rows.facts[_TYPES], rows.entry_weight
    sums = {name: totals_by(rows["type"], len(types), rows[name], weight) for name in _COUNTS}
    return {
        kind: {name: sums[name][at] for name in _COUNTS}
        for at, kind in enumerate(types)
        if sums[SUPPORT][at] or sums[PREDICTED][at]
    }


def resampled_span_counts(resamples: Resamples) -> ResampledCounts:
    """Return the counts of each type in each resample of rows that have `with_type_ids`."""
    rows, types = resamples.rows, resamples.rows.facts[_TYPES]
    found, support, predicted = (sums_by_key(rows["type"], len(types), resamples.weights * rows[n]) for n in _COUNTS)
    return ResampledCounts(types, Counts(found, support, predicted, np.zeros_like(found)), support + predicted > 0)
