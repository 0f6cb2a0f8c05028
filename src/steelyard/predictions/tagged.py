"""From CoNLL columns to a `SavedSet`, with one example a sentence."""

from __future__ import annotations

import pyarrow as pa

from steelyard.errors import InputError
from steelyard.files.conll import Sentences
from steelyard.metrics.registry import resolve
from steelyard.predictions.keys import check_counts
from steelyard.predictions.kinds import usual_metrics
from steelyard.predictions.label_lists import types_spelled_alike
from steelyard.predictions.options import ScoreOptions
from steelyard.predictions.saved_set import SavedSet


def _number(options: ScoreOptions, role: str, default: int) -> int:
    given = ",".join(options.columns.get(role, [str(default)]))
    try:
        return int(given)
    except ValueError:
        raise InputError(f"--{role} {given}: CoNLL columns have no names; give a number from 1") from None


def _compare_tokens(ours: Sentences, gold: Sentences) -> list[str]:
    """Refuse sentences of other lengths or in another order, and return a warning if single tokens differ."""
    pairs = list(enumerate(zip(ours.words, gold.words, strict=False)))
    for at, (mine, theirs) in pairs:
        if len(mine) != len(theirs):
            raise InputError(
                f"{ours.where(at)}: this sentence has {len(mine)} tokens, and the one at {gold.where(at)} has "
                f"{len(theirs)}; both files need the same tokens and the same blank lines"
            )
    check_counts(ours.name, len(ours), gold.name, len(gold), "sentences")
    if ours.width == 1 or gold.width == 1:
        return []
    differing = [(at, i, a[i], b[i]) for at, (a, b) in pairs if a != b for i in range(len(a)) if a[i] != b[i]]
    places = {tuple(words): at for at, words in enumerate(gold.words)} if differing else {}
    moved = [(at, places[tuple(mine)]) for at, (mine, theirs) in pairs if mine != theirs and tuple(mine) in places]
    if len(moved) > 1:
        raise InputError(
            f"{ours.where(moved[0][0])}: this sentence is at {gold.where(moved[0][1])}; both files need the sentences "
            "in the same order"
        )
    return [
        f"{len(differing):,} tokens differ between the two files, and were matched by position; the first is "
        f"{mine[:40]!r} at {ours.where(at, i)}, against {theirs[:40]!r}"
        for at, i, mine, theirs in differing[:1]
    ]


def read_saved_tags(ours: Sentences, gold: Sentences | None, options: ScoreOptions) -> SavedSet:
    """Read the predicted tags from the last column, and the targets from the one before it or the gold file's last."""
    if others := sorted(options.columns.keys() - {"target", "preds"}):
        raise InputError(
            f"--{others[0]} needs a table, and {ours.name} is CoNLL columns; if it is not, pass --no-conll"
        )
    home = ours if gold is None else gold
    numbers = {"target": _number(options, "target", -2 if gold is None else -1), "preds": _number(options, "preds", -1)}
    try:
        target = home.tags(numbers["target"])
    except InputError as error:
        if gold is not None:
            raise
        raise InputError(f"{error}; if the targets are in another file, pass --gold") from None
    preds = ours.tags(numbers["preds"])
    widths = {"target": home.width, "preds": ours.width}
    columns = {role: str(number % (widths[role] + 1)) for role, number in numbers.items()}
    if gold is None and columns["target"] == columns["preds"]:
        raise InputError(f"{ours.name}: column {columns['preds']} is given both as --target and as --preds; change one")
    return SavedSet(
        resolve(options.metrics) or usual_metrics("tags"),
        types_spelled_alike(ours.name, {"target": target, "preds": preds}),
        texts=pa.array(map(" ".join, home.words), pa.large_string()) if home.width > 1 + (gold is None) else None,
        details={"columns": columns},
        warnings=[*ours.warnings, *(() if gold is None else [*gold.warnings, *_compare_tokens(ours, gold)])],
    )
