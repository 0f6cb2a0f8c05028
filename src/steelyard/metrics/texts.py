"""Predicted texts and their references, read from a batch; and the overlap of two lists of tokens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from steelyard.core.batch import BadValue, Batch
from steelyard.core.rows import Rows
from steelyard.errors import InputError

EXTRA = "text-metrics"


def _lists_of_text(batch: Batch, name: str) -> list[list[str]]:
    array = batch[name]
    if array.size and array.dtype.kind != "O":
        raise InputError(f"{name} must hold text, not {array.dtype}; decode token ids to strings first")
    if array.ndim > 2:
        raise InputError(f"{name} has shape {array.shape}; give whole texts, not lists of tokens")
    lists: list[list[Any]] = array.reshape(batch.size, -1).tolist()
    if name in batch.present:
        lists = [own[:length] for own, length in zip(lists, batch.present[name].sum(axis=1).tolist(), strict=True)]
    for at, own in enumerate(lists):
        for text in own:
            if not isinstance(text, str):
                raise BadValue(f"{name} of {batch.who(at)} holds {text!r:.60}, which is not a string")
    return lists


def read_texts(batch: Batch, *, may_lack_reference: bool = False) -> tuple[list[str], list[list[str]]]:
    """Each example's text in `preds`, and its references in `target`, where it has one text or a list of them."""
    if read_texts not in batch.shared:
        if batch.mask is not None:
            raise InputError(
                f"mask has shape {batch.mask.shape}, and a text has no positions; give one flag an example"
            )
        preds, references = _lists_of_text(batch, "preds"), _lists_of_text(batch, "target")
        if set(map(len, preds)) != {1}:
            raise InputError("preds takes one string an example; join its tokens, or choose one of its candidates")
        batch.shared[read_texts] = [own[0] for own in preds], references
    texts: tuple[list[str], list[list[str]]] = batch.shared[read_texts]
    if not (may_lack_reference or all(texts[1])):
        at = texts[1].index([])
        raise BadValue(f"target of {batch.who(at)} is an empty list; give a reference, or leave it out with mask=")
    return texts


def overlap_f1(said: Sequence[Hashable], true: Sequence[Hashable]) -> float:
    """The F1 of two bags of tokens, where a token matches as often as both have it; 0 if either is empty."""
    if not (said and true):
        return 0.0
    left, shared = Counter(true), 0
    for token in said:
        if left.get(token):
            left[token] -= 1
            shared += 1
    return 2 * shared / (len(said) + len(true))


def one_score_each(scores: Any) -> Rows:
    """The `sum` and `count` from which `MeanOverPositions` makes the mean over examples."""
    return Rows({"sum": np.asarray(scores, np.float64), "count": np.ones(len(scores), np.int8)})
