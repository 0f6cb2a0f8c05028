"""The records that a threshold is chosen on and scored on, from whatever the caller has."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.analysis.bootstrap import example_hashes
from steelyard.analysis.head_reports import HeadsReport
from steelyard.analysis.report import Report
from steelyard.analysis.run import Run
from steelyard.errors import InputError, option, suggest
from steelyard.record.context import ID
from steelyard.record.hashing import hash_column
from steelyard.record.record import Record
from steelyard.runs.loading import load_evaluation
from steelyard.thresholds.scores import LabelScores

_FEWEST_SHARED = 10  # fewer examples may have the same ids, scores and targets by chance


def record_in(source: Any, name: str | None, keyword: str) -> Record:
    """Return the record of a report, a path or a run. `name` picks a set, and `keyword` is the option that gives it."""
    if isinstance(source, str | os.PathLike):
        source = {own: side.record for own, side in load_evaluation(Path(source)).items()}
    elif isinstance(source, Run):
        source = source.sets
    if isinstance(source, Mapping) and source and not isinstance(source, Report):
        if name is None and len(source) > 1:
            raise InputError(f"there are several sets ({', '.join(source)}); name one with {option(keyword)}")
        if name is not None and name not in source:
            raise InputError(f"{option(keyword, name)}: there is no such set; {suggest(name, source)}")
        source = source[next(iter(source)) if name is None else name]
    elif name is not None:
        raise InputError(f"{option(keyword, name)} names a set of a run, and this is one set; leave it out")
    if isinstance(source, HeadsReport):
        raise InputError(f"this report has several heads; pass one, such as report.heads[{next(iter(source.heads))!r}]")
    if isinstance(source, Report):
        if source.record is None:
            raise InputError("this report holds no record: with several ranks, choose on the group's first")
        return source.record
    if not isinstance(source, Record):
        raise InputError(f"a threshold is chosen from a report, a record, a run or a run folder, not {source!r:.60}")
    return source


def check_held_out(chosen_on: LabelScores, held_out: LabelScores) -> None:
    """Refuse a held-out set whose scores mean something else, or that holds the examples of the first set."""
    if (chosen_on.multilabel, chosen_on.labels) != (held_out.multilabel, held_out.labels):
        raise InputError(
            f"the held-out set has the labels {held_out.labels}, and the first set {chosen_on.labels}; evaluate both"
            f" with the same {option('classes')}"
        )
    if (chosen_on.kind == "scores") != (held_out.kind == "scores"):
        raise InputError(
            f"the held-out set has {held_out.kind}, and the first set {chosen_on.kind}, so no threshold suits both;"
            " evaluate both with the same kind"
        )
    if _share_examples(chosen_on, held_out):
        raise InputError(
            "the held-out set has examples of the set that the threshold is chosen on, so its score would flatter;"
            " name a set of other examples, or none, to hold examples out by cross-fitting"
        )


def _share_examples(first: LabelScores, second: LabelScores) -> bool:
    """Return whether the sets are equal, or have ids in common whose scores and targets are all equal too."""
    ours, theirs = example_hashes(first.rows), example_hashes(second.rows)
    if np.array_equal(np.sort(ours), np.sort(theirs)):
        return True
    if not (first.record.has_ids and second.record.has_ids):
        return False
    our_ids, their_ids = (hash_column(scores.record.table[ID]) for scores in (first, second))
    shared, in_ours, in_theirs = np.intersect1d(our_ids, their_ids, return_indices=True)
    return len(shared) >= _FEWEST_SHARED and np.array_equal(ours[in_ours], theirs[in_theirs])
