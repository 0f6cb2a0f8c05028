"""The spans in sequences of tags, and how many of each type were there, were predicted, and were right."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.core.batch import Batch, Positions
from steelyard.core.columns import distinct, to_column
from steelyard.core.exact import totals_by
from steelyard.core.protocol import Statistic
from steelyard.core.rows import Rows, Totals, offsets_of
from steelyard.errors import InputError
from steelyard.metrics.classes import Outputs, read_labels
from steelyard.metrics.condensing import once_for_rows

SCHEMES = {"conlleval": "OBIESLU", "iob2": "OBI", "iobes": "OBIES"}  # the letters that each takes
_BAD, _OUTSIDE, _BEGIN, _INSIDE, _END, _SINGLE = range(6)
_ROLES = {"O": _OUTSIDE, "B": _BEGIN, "I": _INSIDE, "E": _END, "L": _END, "S": _SINGLE, "U": _SINGLE}
_TAG = re.compile(r"O|[BIESLU](?:[-_](.+))?")
_UNTYPED = "_"  # the type of a bare B or I
_COUNTS = ("hit", "true", "said")
_TYPES = "the types of span"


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
    index = {tag: at for at, tag in enumerate({*outputs.target.tolist(), *said.tolist()})}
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
        roles, names = zip(*map(self._parse, tags), strict=True) if tags else ((), ())
        types, type_of_tag = np.unique(np.array(["", *names], object), return_inverse=True)
        role_of_tag = np.array(roles, np.int8)
        offsets = np.arange(batch.size + 1) if positions.offsets is None else positions.offsets
        lengths = np.diff(offsets)
        first_key = np.repeat(np.arange(batch.size) * len(types), lengths)
        found = []
        for name, codes in sides.items():
            self._check(positions, name, codes, tags, role_of_tag)
            # A key stands for a sentence and a type, so a span ends where the key changes.
            found.append(self._spans(role_of_tag[codes], first_key + type_of_tag[1:][codes]))
        (true, true_ends), (said, said_ends) = found
        keys = {
            "hit": true[(true_ends > 0) & (true_ends == said_ends) & (true == said)],
            "true": true[true_ends > 0],
            "said": said[said_ends > 0],
        }
        occurring = np.concatenate([keys["true"], keys["said"]])
        bare = lengths > 0
        bare[occurring // len(types)] = False
        entries = np.unique(np.concatenate([occurring, np.flatnonzero(bare) * len(types)]))
        counts = {
            name: np.bincount(np.searchsorted(entries, own), minlength=len(entries)).astype(np.int32)
            for name, own in keys.items()
        }
        sentence, kind = np.divmod(entries, len(types))
        return Rows({"type": types[kind], **counts}, offsets_of(np.bincount(sentence, minlength=batch.size)))

    def _parse(self, tag: Any) -> tuple[int, str]:
        match = _TAG.fullmatch(tag) if isinstance(tag, str) else None
        if match is None or tag[0] not in SCHEMES[self.scheme]:
            return _BAD, ""
        return _ROLES[tag[0]], "" if tag == "O" else match.group(1) or _UNTYPED

    def _check(self, positions: Positions, name: str, codes: Array, tags: Sequence[Any], roles: Array) -> None:
        positions.flag(
            (codes < 0) | (codes >= len(tags)),
            lambda at, who: (
                f"{name} {codes[at]} of {who} is not one of the {len(tags)} tags in classes=; "
                "leave the position out with mask=, or with ignore_index in the target"
            ),
        )
        positions.flag(
            roles[codes] == _BAD,
            lambda at, who: (
                f"{tags[codes[at]]!r} in {name} of {who} is not a tag of the scheme {self.scheme!r}; "
                f"use O, or one of {', '.join(SCHEMES[self.scheme][1:])} and a type, as in B-PER"
            ),
        )

    def _spans(self, roles: Array, keys: Array) -> tuple[Array, Array]:
        """The keys, and at the first position of each span, one past its last; 0 elsewhere."""
        joined = np.zeros(len(roles) + 1, bool)  # whether a position goes on from the one before it
        before, here = roles[:-1], roles[1:]
        joined[1:-1] = (
            ((before == _BEGIN) | (before == _INSIDE)) & ((here == _INSIDE) | (here == _END)) & (keys[:-1] == keys[1:])
        )
        tagged = roles != _OUTSIDE
        first, last = np.flatnonzero(tagged & ~joined[:-1]), np.flatnonzero(tagged & ~joined[1:])
        if self.scheme != "conlleval":
            whole = roles[first] == _BEGIN
            if self.scheme == "iobes":
                whole = (whole & (roles[last] == _END)) | (roles[first] == _SINGLE)
            first, last = first[whole], last[whole]
        ends = np.zeros(len(roles), np.intp)
        ends[first] = last + 1
        return keys, ends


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
