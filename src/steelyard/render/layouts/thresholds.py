"""The layout of a chosen threshold."""

from __future__ import annotations

from typing import TYPE_CHECKING

from steelyard.render.blocks import Block, Document, Row, Section, TableBlock, TextBlock
from steelyard.render.layouts.cells import counted, cut_note, format_level, format_score
from steelyard.render.layouts.runs import interval_cell

if TYPE_CHECKING:
    from steelyard.thresholds.choice import ThresholdChoice

_MOST_LABELS = 100


def lay_out_threshold(choice: ThresholdChoice) -> Document:
    """Return the threshold, its held-out scores beside the flattering ones, and a row for each label."""
    held_out, in_sample = choice.held_out, choice.in_sample
    level = "" if held_out.level is None else f"{format_level(held_out.level)} interval"
    rows: list[Row] = [
        (name, format_score(value), interval_cell(held_out, name), format_score(in_sample[name]))
        for name, value in held_out.items()
    ]
    scores = TableBlock("", ("metric", "held out", level, "in sample"), rows)
    if choice.folds is None:
        how = f"Held out: a second set, of {counted(held_out.examples, 'example')}."
    else:
        how = f"Held out: each of {choice.folds} folds, with the threshold that the other folds chose."
    lines = [how, f"In sample: the {counted(in_sample.examples, 'example')} that it was chosen on, which flatter it."]
    blocks: list[Block] = [
        scores.without(),
        _labels(choice),
        TextBlock(lines, soft=True),
        TextBlock([f"Use {choice.metric_text}"]),
    ]
    return Document("Threshold", [Section(_heading(choice), blocks)], warnings=choice.warnings)


def _heading(choice: ThresholdChoice) -> str:
    what = "A threshold for each label" if isinstance(choice.threshold, tuple) else f"Threshold {choice.threshold!r}"
    limits = " and ".join(f"{name} of at least {least:g}" for name, least in choice.at_least.items())
    heading = f"{what}, for the best {next(iter(choice.held_out))}"
    return f"{heading} with a {limits}" if limits else heading


def _labels(choice: ThresholdChoice) -> TableBlock:
    rows: list[Row] = [
        (str(name), repr(own.threshold), f"{own.positives:,}", format_score(own.precision), format_score(own.recall))
        for name, own in list(choice.labels.items())[:_MOST_LABELS]
    ]
    headers = ("label", "threshold", "positives", "held-out precision", "held-out recall")
    return TableBlock("", headers, rows, cut_note(len(rows), len(choice.labels), "labels"))
