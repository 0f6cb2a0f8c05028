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
from steelyard.core.batch import Batch, Positions
from steelyard.core.columns import distinct, to_column
from steelyard.core.exact import totals_by
from steelyard.core.jit import kernel
from steelyard.core.protocol import Statistic
from steelyard.core.rows import Rows, Totals
from steelyard.errors import InputError
from steelyard.metrics.classes import Outputs, read_labels
from steelyard.metrics.condensing import once_for_rows

SCHEMES = {"conlleval": "OBIESLU", "iob2": "OBI", "iobes": "OBIES"}  # the letters of each, by rising strictness
_BAD, _OUTSIDE, _BEGIN, _INSIDE, _END, _SINGLE = range(6)
_ROLES = {"O": _OUTSIDE, "B": _BEGIN, "I": _INSIDE, "E": _END, "L": _END, "S": _SINGLE, "U": _SINGLE}
_TAG = re.compile(r"O|[BIESLU](?:[-_](.+))?")
_UNTYPED = "_"  # the type of a bare B or I
_COUNTS = ("hit", "true", "said")
_TYPES = "the types of span"


def _parse(tag: Any, scheme: str) -> tuple[int, str]:
    match = _TAG.fullmatch(tag) if isinstance(tag, str) else None
    if match is None or tag[0] not in SCHEMES[scheme]:
        return _BAD, ""
    return _ROLES[tag[0]], "" if tag == "O" else match.group(1) or _UNTYPED


@lru_cache(maxsize=64)
def _parse_all(tags: tuple[Any, ...], scheme: str) -> tuple[Array, Array, Array]:
    """Each tag's role; the types in order, with "" first; and each tag's index among them."""
    parsed = [_parse(tag, scheme) for tag in tags]
    types, type_of_tag = np.unique(np.array(["", *(kind for _, kind in parsed)], object), return_inverse=True)
    return np.array([role for role, _ in parsed], np.int8), types, type_of_tag[1:]


@kernel
def _ends(tags: Array, roles: Array, types: Array, strictness: int) -> Array:
    """For one sentence: at the first position of each span, one past its last; 0 elsewhere."""
    ends, first = np.zeros(len(tags), np.int64), 0
    while first < len(tags):
        last = first
        while (
            last + 1 < len(tags)
            and roles[tags[last]] in (_BEGIN, _INSIDE)
            and roles[tags[last + 1]] in (_INSIDE, _END)
            and types[tags[last + 1]] == types[tags[first]]
        ):
            last += 1
        opening, closing = roles[tags[first]], roles[tags[last]]
        if (opening != _OUTSIDE, opening == _BEGIN, opening == _SINGLE or (opening == _BEGIN and closing == _END))[
            strictness
        ]:
            ends[first] = last + 1
        first = last + 1
    return ends


@kernel
def _count_spans(
    target: Array, said: Array, offsets: Array, roles: Array, types: Array, strictness: int
) -> tuple[Array, Array, Array]:
    """The entries of `Spans`: their types, a row for each of `_COUNTS`, and their offsets by sentence."""
    width = types.max() + 1 if len(types) else 1
    room = min(2 * len(target), width * len(offsets))
    kinds, counts, starts = np.empty(room, np.int64), np.empty((3, room), np.int32), np.zeros(len(offsets), np.int64)
    tally, used = np.zeros((3, width), np.int32), 0
    for sentence in range(len(offsets) - 1):
        true, own = target[offsets[sentence] : offsets[sentence + 1]], said[offsets[sentence] : offsets[sentence + 1]]
        true_ends, own_ends = _ends(true, roles, types, strictness), _ends(own, roles, types, strictness)
        spans = 0
        for at in range(len(true)):
            tally[0, types[true[at]]] += 0 < true_ends[at] == own_ends[at] and types[true[at]] == types[own[at]]
            tally[1, types[true[at]]] += true_ends[at] > 0
            tally[2, types[own[at]]] += own_ends[at] > 0
            spans += true_ends[at] + own_ends[at] > 0
        for kind in range(width if spans else min(len(true), 1)):
            if tally[1, kind] or tally[2, kind] or not spans:
                kinds[used] = kind
                for row in range(3):
                    counts[row, used], tally[row, kind] = tally[row, kind], 0
                used += 1
        starts[sentence + 1] = used
    return kinds[:used], counts[:, :used].copy(), starts


def _read_tags(batch: Batch) -> tuple[Positions, Sequence[Any], dict[str, Array]]:
    """The positions that count, the distinct tags, and the index among them of each target and prediction."""
    if batch["target"].ndim != 2:
        raise InputError(
            f"target has shape {batch['target'].shape}; give a list of tags for each sentence, "
            'as in [["B-PER", "I-PER"], ["O"]], or ids of shape (sentences, positions)'
        )
    outputs = Outputs.read(batch, "preds", "logits", "probs", "scores")
    positions, tags = outputs.positions, batch.inputs.classes
    if outputs.kind != "preds" and not outputs.width:
        raise InputError(f"needs a value for each tag on the last axis of {outputs.kind}")
    said = outputs.summary("top")[0] if outputs.width else read_labels(positions, "preds")
    sides = {"target": outputs.target, outputs.kind: said}
    if tags is not None:
        return positions, tags, sides
    if len(said) and any(side.dtype.kind != "O" for side in sides.values()):
        raise InputError(
            'ids do not say where spans begin; pass the tags in their order, as classes=["O", "B-PER", ...]'
        )
    index = {tag: at for at, tag in enumerate(sorted({*outputs.target.tolist(), *said.tolist()}))}
    codes = {
        name: np.fromiter(map(index.__getitem__, side.tolist()), np.intp, len(side)) for name, side in sides.items()
    }
    return positions, list(index), codes


@dataclass(frozen=True)
class Spans(Statistic):
    """For each `type` in a sentence, its spans in the target (`true`), in the prediction (`said`), and in both (`hit`).

    A sentence without spans has one entry of zeros, which tells it from filler.
    """

    scheme: str = "conlleval"
    reductions = ("top",)

    def measure(self, batch: Batch) -> Rows:
        positions, tags, sides = _read_tags(batch)
        roles, types, type_of_tag = _parse_all(tuple(tags), self.scheme)
        for name, codes in sides.items():
            self._check(positions, name, codes, tags, roles)
        target, said = (codes.astype(np.intp, copy=False) for codes in sides.values())
        offsets = np.arange(batch.size + 1) if positions.offsets is None else positions.offsets
        strictness = list(SCHEMES).index(self.scheme)
        kinds, counts, offsets = _count_spans(target, said, offsets, roles, type_of_tag, strictness)
        return Rows({"type": types[kinds], **dict(zip(_COUNTS, counts, strict=True))}, offsets)

    def _check(self, positions: Positions, name: str, codes: Array, tags: Sequence[Any], roles: Array) -> None:
        positions.flag(
            roles[codes] == _BAD,
            lambda at, who: (
                f"{tags[codes[at]]!r} in {name} of {who} is not a tag of the scheme {self.scheme!r}; "
                f"use O, or one of {', '.join(SCHEMES[self.scheme][1:])} and a type, as in B-PER"
            ),
        )


@once_for_rows
def with_type_ids(rows: Rows) -> Rows:
    """The rows with numbers for their types, which a resample counts faster than text."""
    types, ids = distinct(to_column(rows["type"])) if len(rows["type"]) else ([], np.zeros(0, np.int32))
    return dataclasses.replace(rows, columns={**rows.columns, "type": ids}, facts={**rows.facts, _TYPES: types})


def span_counts(rows: Rows) -> Totals:
    """For each type that occurs, its totals of `hit`, `true` and `said`."""
    rows = rows if _TYPES in rows.facts else with_type_ids(rows)
    types, weight = rows.facts[_TYPES], rows.entry_weight
    sums = {
        name: totals_by(rows["type"], len(types), rows[name] if weight is None else rows[name] * weight)
        for name in _COUNTS
    }
    return {
        kind: {name: sums[name][at] for name in _COUNTS}
        for at, kind in enumerate(types)
        if sums["true"][at] or sums["said"][at]
    }
