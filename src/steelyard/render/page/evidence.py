"""What a page shows of records: the plots, and the worst examples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from steelyard.analysis.comparing import wording
from steelyard.analysis.comparing.changes import by_example, label_rows, labeller
from steelyard.analysis.comparing.choosing import suited
from steelyard.analysis.comparing.runs import Side
from steelyard.analysis.rescoring import built_in
from steelyard.analysis.scoring import condensed_rows
from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.metrics.aggregates.values import Values
from steelyard.metrics.classification.classes import CLASS_COUNT, class_name
from steelyard.metrics.classification.curves import PRCurve, ROCCurve
from steelyard.metrics.classification.label_statistics import classes_of, is_multilabel, pair_counts
from steelyard.metrics.classification.labels import ConfusionMatrix
from steelyard.metrics.classification.probabilities import CalibrationError, CrossEntropy
from steelyard.metrics.classification.probability_statistics import calibration_bins
from steelyard.metrics.protocol import Metric, Undefined
from steelyard.metrics.regression.pairs import Pairs, errors
from steelyard.metrics.spans.statistics import Spans
from steelyard.record.columns import from_column
from steelyard.record.context import ID
from steelyard.record.record import Record
from steelyard.record.rows import Rows
from steelyard.render.page import plots
from steelyard.render.page.blocks import Block, Plot, Plots, Table

_MOST_IN_MATRIX, _MOST_CURVES, _MOST_EXAMPLES = 30, 10, 15


def _rows(record: Record, metric: Metric) -> Rows | None:
    try:
        return condensed_rows(record, {"": metric})[""]
    except InputError:  # the record does not hold what this picture needs
        return None


def _pairs(record: Record) -> Rows | None:
    held = (Pairs(columns=columns) for columns in (False, True) if record.folded is None)
    return next((record.rows(statistic) for statistic in held if record.holds(statistic)), None)


def _points(rows: Rows) -> tuple[Array, Array]:
    known = ~np.isnan(rows["target"])  # NaN stands for a missing target
    return rows["target"][known], rows["pred"][known]


def _confusion(record: Record, side: str) -> Block | Plot | None:
    metric = ConfusionMatrix(threshold=labeller(built_in(record).values()).threshold)
    rows = None if _pairs(record) is not None else _rows(record, metric)
    if rows is None or is_multilabel(rows):
        return None
    if len(classes := classes_of(rows)) <= _MOST_IN_MATRIX:
        names = [class_name(label, rows) for label in classes]
        return plots.matrix(f"Confusion matrix{side}", metric.score(rows), names)
    wrong = sorted(((float(n), *pair) for pair, n in rows.totals(pair_counts).items() if pair[0] != pair[1]))[::-1]
    lines = [(*(str(class_name(label, rows)) for label in pair), f"{n:,.10g}") for n, *pair in wrong[:_MOST_EXAMPLES]]
    return Table(f"Most frequent confusions{side}", ("target", "predicted", "count"), lines)


def _curves(records: Mapping[str, Record], kind: Any, x: str, y: str) -> dict[Any, plots.Curve]:
    """A curve for each side; for one side with a few classes, a curve for each class."""
    lines: dict[Any, plots.Curve] = {}
    for side, record in records.items():
        classes = record.facts.get(CLASS_COUNT, 2)
        if classes * len(record) > 2e7 and classes > 2:
            continue
        metric = suited(kind(), record)
        if (rows := _rows(record, metric)) is None:
            continue
        several = rows["truth"].ndim > 1
        pooled = several and (len(records) > 1 or rows["truth"].shape[1] > _MOST_CURVES)
        try:
            found = (kind(average="micro") if pooled else metric).score(rows)
        except Undefined:
            continue
        each = found if several and not pooled else {side: found}
        lines |= {name: (curve[x], curve[y]) for name, curve in each.items() if isinstance(curve, dict)}
    return lines


def _calibration(record: Record) -> plots.Curve | None:
    rows = (
        None
        if _pairs(record) is not None
        else _rows(record, CalibrationError(bins=10)) or _rows(record, CalibrationError())
    )
    bins = [] if rows is None else [each for _, each in sorted(rows.totals(calibration_bins).items())]
    x, y = (np.array([float(each[name] / each["mass"]) for each in bins]) for name in ("confidence", "right"))
    return (x, y) if bins else None


def badness(side: Side) -> tuple[str, Array] | None:
    """How badly each example went, by the finest measure that the record holds, and that measure's name."""
    record = side.record
    if record.folded is not None or not len(record):
        return None
    if (rows := _pairs(record)) is not None:
        sizes = np.abs(errors(rows["target"], rows["pred"]))
        return "absolute error", by_example(rows, sizes if sizes.ndim == 1 else np.nansum(sizes, axis=1))
    if (rows := _rows(record, CrossEntropy())) is not None:
        return "loss", by_example(rows, rows["sum"] / rows["count"])
    if record.holds(Spans()):
        rows = record.rows(Spans())
        return "spans wrong", by_example(rows, rows["true"] + rows["said"] - 2 * rows["hit"])
    if (rows := label_rows(record, labeller(built_in(record).values()))) is not None and "target" in rows.columns:
        wrong = (rows["pred"] != rows["target"]) * rows.columns.get("count", np.int64(1))
        return "labels wrong", by_example(rows, wrong if wrong.ndim == 1 else wrong.sum(axis=1))
    if record.holds(Values()):
        rows = record.rows(Values())
        return "value", by_example(rows, rows["value"])
    return None


def pictures(sides: Mapping[str, Side]) -> Iterator[Block]:
    """Every picture that the records can give. With two sides, both are in each."""
    records = {name: side.record for name, side in sides.items() if len(side.record)}
    found = [_confusion(record, f", {name}" if len(sides) > 1 else "") for name, record in records.items()]
    ranked = {name: record for name, record in records.items() if _pairs(record) is None}
    if lines := _curves(ranked, ROCCurve, "fpr", "tpr"):
        found.append(plots.curves("ROC curve", "false positive rate", "true positive rate", lines, diagonal=True))
    if lines := _curves(ranked, PRCurve, "recall", "precision"):
        found.append(plots.curves("Precision and recall", "recall", "precision", lines, diagonal=False))
    if lines := {name: line for name, record in records.items() if (line := _calibration(record))}:
        found.append(plots.curves("Calibration", "confidence", "frequency", lines, diagonal=True, dots=True))
    pairs = {name: rows for name, record in records.items() if (rows := _pairs(record)) and rows["pred"].size}
    if lines := {name: _points(rows) for name, rows in pairs.items()}:
        found.append(plots.scatter("Predictions against targets", "target", "prediction", lines))
    measured = {name: each for name, side in sides.items() if (each := badness(side))}
    if len({what for what, _ in measured.values()}) == 1 and any(v.dtype.kind == "f" for _, v in measured.values()):
        what = next(iter(measured.values()))[0]
        found.append(plots.histogram(f"Histogram of {what}", what, {name: v for name, (_, v) in measured.items()}))
    yield Plots([each for each in found if isinstance(each, Plot)])
    yield from (each for each in found if isinstance(each, Table))


def _known(side: Side, places: Array) -> list[dict[str, Any]]:
    """The id, text and labels of the examples at these rows: from the table of predictions, or else the record."""
    record = side.record
    ids = (from_column(record.table[ID])[0][places] if record.has_ids else places).tolist()
    known = side._look_up(ids)
    part = record.take(places)
    rows = _pairs(part) or label_rows(part, labeller(built_in(record).values()))
    if rows is not None and len(rows["pred"]) == len(places) and rows["pred"].ndim == 1 and "target" in rows.columns:
        named = {"target": rows["target"].tolist(), "prediction": rows["pred"].tolist()}
        source = Rows({}, facts=record.facts)
        known = [{**{k: class_name(v[at], source) for k, v in named.items()}, **own} for at, own in enumerate(known)]
    return [{**own, ID: name} for name, own in zip(ids, known, strict=True)]


def worst(title: str, side: Side, what: str, sizes: Array, *, lowest: bool = False) -> Table:
    """Return a table of the examples with the largest of these sizes, or the `lowest`."""
    numbers = np.nan_to_num(sizes.astype(np.float64))
    places = np.argsort(numbers if lowest else -numbers, kind="stable")[:_MOST_EXAMPLES]
    places = places if what == "value" else places[sizes[places] > 0]
    known = _known(side, places) if len(places) else []
    lines = [
        (str(each[ID]), f"{size:.4g}", *wording.spell_labels(each, ("target", "prediction")), wording.spell_text(each))
        for each, size in zip(known, sizes[places].tolist(), strict=True)
    ]
    return Table(title, ("id", what, "target", "prediction", "text"), lines)
