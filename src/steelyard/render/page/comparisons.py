"""The page of a comparison, or of a variant that was verified."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from steelyard.analysis.comparing import wording
from steelyard.analysis.comparing.runs import Side
from steelyard.analysis.comparing.wording import Json
from steelyard.render.page import evidence
from steelyard.render.page.blocks import Block, Content, Notes, Section, Table, first_of, flattened
from steelyard.render.page.parities import layer_section

_MOST_EACH, _MOST_SLICES = 25, 20


def _worst(result: Json, sides: tuple[Side, Side]) -> Iterator[Table]:
    """The examples that b made worse, and its worst. Bare values are bad only if lower is known to be better."""
    old, new = map(evidence.badness, sides)
    if new is None:
        return
    what, sizes = new
    ways = (
        {metric["greater_is_better"] for metric in result["metrics"].values()} - {None} if what == "value" else {False}
    )
    if "flips" not in result and old is not None and old[0] == what:
        with np.errstate(invalid="ignore"):
            moved, moves = ("fall", old[1] - sizes) if ways == {True} else ("rise", sizes - old[1])
        yield evidence.worst("Changed most, in b", sides[1], f"{moved} in {what}", moves)
    yield evidence.worst("Worst examples, in b" if ways == {False} else "Highest values, in b", sides[1], what, sizes)


def _set(name: str, result: Json, sides: tuple[Side, Side] | None, findings: list[str]) -> Section:
    blocks: list[Block] = [Table("", wording.METRIC_HEADERS, wording.metric_lines(result))]
    blocks.append(Notes([*wording.findings(result), *findings]))
    blocks += evidence.pictures(dict(zip("ab", sides, strict=True))) if sides else ()
    if slices := result.get("slices"):
        lines = wording.slice_lines(result, _MOST_SLICES)
        note = f"{first_of(len(lines), len(slices), 'slices')} The p-values are corrected for the number of slices."
        blocks.append(Table(f"Slices that moved most, in {slices[0]['metric']}", wording.SLICE_HEADERS, lines, note))
    if result.get("changed"):
        headers, lines = wording.changed_table(result["changed"], _MOST_EACH)
        blocks.append(Table("Changed examples", headers, lines, first_of(len(lines), result["flips"], "examples")))
    blocks += _worst(result, sides) if sides else ()
    return Section(f"{name}{': ' * bool(name)}{result['examples']:,} examples", blocks)


def _signatures(run: Json) -> Table:
    a, b = (dict(flattened(run["signature"][side])) for side in "ab")
    lines = [(key, a.get(key, ""), "the same" if a.get(key) == b.get(key) else b.get(key, "")) for key in a | b]
    return Table("", ("name", "a", "b"), lines)


def content(run: Json, sides: Mapping[str, tuple[Side, Side]]) -> Content:
    """From what `--json` prints, and the records of those sets that still have them."""
    several, findings = len(run["sets"]) > 1, list(wording.run_findings(run))
    reasons = [
        f"{name}, {line}" if several else line for name, each in run["sets"].items() for line in wording.reasons(each)
    ]
    sections = [Section("", [Notes(findings)])] if several else []
    sections += [_set(name, each, sides.get(name), [] if several else findings) for name, each in run["sets"].items()]
    sections += [layer_section(run["layers"])] if run.get("layers") else []
    sections.append(Section("", [Notes([*([] if run["verdict"] else reasons), *run["warnings"]], warning=True)]))
    if (signatures := _signatures(run)).lines:
        sections.append(Section("Signature", [signatures]))
    subtitle = [f"{side}: {run[side]}" for side in "ab" if run[side] != side]
    return Content("Comparison", subtitle, sections, run["verdict"], reasons)
