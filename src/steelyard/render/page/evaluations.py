"""The page of an evaluation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from steelyard.analysis.comparing import wording
from steelyard.analysis.comparing.estimates import LEVEL
from steelyard.analysis.comparing.runs import Side
from steelyard.analysis.comparing.wording import Json
from steelyard.analysis.intervals import bootstrapped, closed_forms
from steelyard.analysis.rescoring import built_in
from steelyard.analysis.scoring import condensed_rows
from steelyard.arrays import Array
from steelyard.metrics.aggregates.values import Values
from steelyard.metrics.direction import direction_of
from steelyard.record.record import Record
from steelyard.render.page import evidence
from steelyard.render.page.blocks import Block, Content, Notes, Section, Table, first_of, flattened
from steelyard.utils.strict_json import jsonable

_MOST_LINES = 100
_MOST_RESAMPLED = 20_000  # beyond this many examples, a bootstrap that nobody asked for takes too long
_NOT_DETAILS = ("examples", "metrics", "slices", "level")


def _single(value: Any) -> bool:
    return not isinstance(value, Mapping | list)


def _intervals(record: Record, values: Json, *, resample: bool) -> Json:
    """Return the JSON fields of intervals for a run that was scored without: the closed forms, or all."""
    metrics = {name: metric for name, metric in built_in(record).items() if name in values}
    numbers = {name: {name: float(values[name])} for name in metrics}
    found, left = closed_forms(metrics, condensed_rows(record, metrics), numbers, LEVEL)
    if resample and len(record) <= _MOST_RESAMPLED and record.folded is None:
        found |= bootstrapped(metrics, left, numbers, LEVEL)
    return {name: {"interval_reason" if isinstance(own, str) else "interval": own} for name, own in found.items()}


def _span(metric: Json) -> str:
    if "interval_reason" in metric:
        return f"none: {metric['interval_reason']}"
    return " to ".join(map(wording.spell_stored, jsonable(metric.get("interval") or ())))


def _scores(result: Json, side: Side | None, *, resample: bool) -> Table:
    level, note = result.get("level"), ""
    singles = {name: each for name, each in result["metrics"].items() if _single(each["value"])}
    if side is not None and level is None:
        defined = {name: each["value"] for name, each in singles.items() if each["value"] is not None}
        found, level = _intervals(side.record, defined, resample=resample), LEVEL
        singles = {name: {**each, **found.get(name, {})} for name, each in singles.items()}
        if len(side.record) > 1 and defined.keys() - found.keys():
            note = "Score with an interval, as in --interval 0.95, to get those that are missing."
    lines = [
        (name, wording.spell_stored(each["value"]), _span(each), each.get("reason", ""))
        for name, each in singles.items()
    ]
    return Table("", ("metric", "value", f"{100 * level:g}% interval" if level else "interval", "reason"), lines, note)


def _by_class(result: Json) -> Table:
    columns = {name: each["value"] for name, each in result["metrics"].items() if isinstance(each["value"], Mapping)}
    columns = {name: values for name, values in columns.items() if all(map(_single, values.values()))}
    labels = list(dict.fromkeys(label for values in columns.values() for label in values))
    lines = [
        (label, *(wording.spell_stored(values.get(label)) for values in columns.values()))
        for label in labels[:_MOST_LINES]
    ]
    return Table("By class", ("class", *columns), lines, first_of(len(lines), len(labels), "classes"))


def _slices(result: Json) -> Iterator[Table]:
    names = [name for name, each in result["metrics"].items() if _single(each["value"])]
    for group, parts in result.get("slices", {}).items():
        largest = set(sorted(parts, key=lambda value: -parts[value]["examples"])[:_MOST_LINES])
        lines = [
            (value, f"{part['examples']:,}", *(_cell(part["metrics"].get(name)) for name in names))
            for value, part in parts.items()
            if value in largest
        ]
        note = first_of(len(lines), len(parts), "slices, the largest,")
        yield Table(f"Slices by {group}", ("slice", "examples", *names), lines, note)


def _cell(metric: Json | None) -> str:
    if metric is None or not _single(metric["value"]):
        return ""
    return f"{wording.spell_stored(metric['value'])}\n{_span(metric)}".strip()


def _worst(side: Side, what: str, sizes: Array) -> Table:
    """Return the table of the worst examples. Which end of bare values that is, only their metrics can say."""
    metrics = built_in(side.record).items()
    ways = {direction_of(metric, name, name) for name, metric in metrics if metric.statistic == Values()} - {None}
    if what != "value" or ways == {False}:
        return evidence.worst("Worst examples", side, what, sizes)
    if ways == {True}:
        return evidence.worst("Worst examples", side, what, sizes, lowest=True)
    return evidence.worst("Highest values", side, what, sizes)


def _set(name: str, result: Json, side: Side | None, *, resample: bool) -> Section:
    blocks: list[Block] = [_scores(result, side, resample=resample), *(evidence.pictures({"": side}) if side else ())]
    blocks += [_by_class(result), *_slices(result)]
    if side is not None and (measured := evidence.badness(side)):
        blocks.append(_worst(side, *measured))
    details = list(flattened({key: value for key, value in result.items() if key not in _NOT_DETAILS}))
    blocks.append(Table("How the set was read", ("name", "value"), details[:_MOST_LINES], folded=True))
    return Section(f"{name}{': ' * bool(name)}{result['examples']:,} examples", blocks)


def content(run: Json, sides: Mapping[str, Side], *, resample: bool) -> Content:
    """From what `--json` prints, and the records of those sets that still have them."""
    signature = run.get("signature", {})
    sections = [_set(name, result, sides.get(name), resample=resample) for name, result in run["sets"].items()]
    about = [*flattened(signature), *flattened(run.get("timing", {}), "timing.")]
    sections.append(Section("", [Notes(run.get("warnings", ()), warning=True)]))
    sections += [Section("Signature", [Table("", ("name", "value"), about)])] if about else []
    subtitle = ", ".join(str(signature[key]) for key in ("model", "dtype", "task") if key in signature)
    return Content("Evaluation", [subtitle], sections)
