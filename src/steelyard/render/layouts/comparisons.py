"""The layout of a comparison. It reads the JSON form, so that a stored result is shown exactly as a fresh one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from steelyard.errors import on_command_line, option
from steelyard.render.blocks import Block, Document, Json, Section, TableBlock, TextBlock
from steelyard.render.layouts.cells import (
    counted,
    cut_note,
    flattened,
    format_p,
    format_score,
    format_signed,
    format_slice,
    interval_header,
)
from steelyard.render.layouts.examples import Evidence, changed_table, worst_table
from steelyard.render.layouts.outputs import describe_size, distance_lines, token_blocks
from steelyard.render.layouts.seeds import seed_advice, seed_blocks
from steelyard.render.layouts.verification import step_sections, what_was_run

_BETTER = {True: "higher", False: "lower", None: "not stated"}
_FEW_ROWS, _MANY_ROWS = 5, 25  # of slices, and of each kind of changed example
_MANY_SETS = 8
_LONGEST_CELL = 120


def lay_out_comparison(run: Json, evidence: Mapping[str, Evidence], *, full: bool = False) -> Document:
    """Return each set's differences, and the verdict. A page also has each set's `evidence`, and the signatures."""
    named = "set_names" not in run  # A name that only some of the runs give their set would mislead.
    sections = [
        _set_section(name if named else "", result, evidence.get(name, Evidence()), full=full)
        for name, result in run["sets"].items()
    ]
    if many := "pooled" in run and len(run["sets"]) > _MANY_SETS:
        sections = [_overview(run, full=full), *(sections if full else ())]
    if "pooled" in run:
        sections.insert(0 if full else len(sections), _pooled_section(run))
    # What was run stands next to the verdict, which a page has at its top and a terminal at its end.
    sections += step_sections(run, full=full)
    sections = [*what_was_run(run), *sections] if full else [*sections, *what_was_run(run)]
    if full and (signatures := _signatures(run)).rows:
        folded = replace(signatures, title="Models, data, hardware and versions", folded=True)
        sections.append(Section("Signature", [folded if "dtypes" in run else signatures]))
    reasons = [run["summary"]] if run["verdict"] and "summary" in run else []
    reasons += [
        f"{name}, {reason}" if len(run["sets"]) > 1 else reason
        for name, result in run["sets"].items()
        if not many or result["verdict"] in ("fail", None)
        for reason in _reasons(result)
    ]
    if many and run["verdict"]:
        verdicts = Counter(result["verdict"] for result in run["sets"].values())
        reasons.append(f"of the {len(run['sets'])} sets: {', '.join(f'{n} {word}' for word, n in verdicts.items())}")
    if run.get("pooled", {}).get("reason"):
        reasons.append(f"pooled ({run['pooled']['verdict']}): {run['pooled']['reason']}")
    reasons += [check["reason"] for check in run.get("checks", {}).values()]
    return Document(
        "Verification" if "dtypes" in run else "Comparison",
        sections,
        subtitle=[f"{side}: {run[side]}" for side in "ab" if run.get(side, side) != side],
        verdict=run["verdict"],
        headline=f"verdict: {run['verdict']}" if run["verdict"] else "",
        reasons=reasons,
        advice=list(_advice(run)),
        warnings=run["warnings"],
    )


def _set_section(name: str, result: Json, evidence: Evidence, *, full: bool) -> Section:
    metrics = _metric_table(result)
    blocks: list[Block] = [metrics if full else metrics.without("verdict"), TextBlock(list(_findings(result)))]
    if result["examples"] == 1:  # as one text file is, which has no histogram and no worst
        evidence = Evidence()
    blocks += [*seed_blocks(result), *token_blocks(result, full=full), *evidence.plot_blocks()]
    most = _MANY_ROWS if full else _FEW_ROWS
    if result.get("slices"):
        blocks.append(_slice_table(result, most))
    if result.get("changed"):
        changed = changed_table(result["changed"], most, evidence.thumbnails)
        rows = changed.rows if full else [[_shortened(str(cell)) for cell in row] for row in changed.rows]
        note = cut_note(len(rows), result["flips"], "changed examples")
        if note and on_command_line() and not full:
            note += " --out lists them all."
        if "worse_by" in result:
            note = f'The largest changes come first, and "worse by" is the {result["worse_by"]}. {note}'.strip()
        blocks.append(replace(changed, rows=rows, note=note))
    size = describe_size(result)
    return Section(f"{name}: {size}" if name else f"Comparison of {size}", [*blocks, *map(worst_table, evidence.worst)])


def _overview(run: Json, *, full: bool) -> Section:
    """Return one table of all sets' metrics, which in a terminal stands in place of their sections."""
    tables = {name: _metric_table(result) for name, result in run["sets"].items()}
    rows = [(name, f"{run['sets'][name]['examples']:,}", *row) for name, table in tables.items() for row in table.rows]
    note = "" if full or not on_command_line() else "--out shows the changed examples of all sets, and --sets of a few."
    headers = ("set", "examples", *next(iter(tables.values())).headers)
    return Section(counted(len(tables), "set"), [TableBlock("", headers, rows, note)])


def _pooled_as_set(run: Json) -> Json:
    """Return the pooled test in the form of a set's result."""
    pooled, first = run["pooled"], next(iter(run["sets"].values()))
    return {**first, "metrics": {", ".join(dict.fromkeys(pooled["sets"].values())): pooled}}


def _pooled_section(run: Json) -> Section:
    pooled, result = run["pooled"], _pooled_as_set(run)
    lines = [f"{pooled['broken']:,} examples got worse and {pooled['fixed']:,} better ({pooled['method']})"]
    if others := [name for name in run["sets"] if name not in pooled["sets"]]:
        lines.append(f"left out, since they have no grade for each example: {', '.join(others)}")
    title = f"Pooled over {counted(len(pooled['sets']), 'set')}: {counted(pooled['examples'], 'example')}"
    return Section(title, [_metric_table(result).without("verdict"), TextBlock(lines), *seed_blocks(result)])


def _shortened(cell: str) -> str:
    return cell if len(cell) <= _LONGEST_CELL else f"{cell[:_LONGEST_CELL]}..."


def _number_headers(result: Json) -> tuple[str, ...]:
    return "better", "a", "b", "b - a", interval_header(result)


def _numbers(change: Json, metric: Json) -> tuple[str, ...]:
    """Return the cells under `_number_headers`, which every table of scores has."""
    interval = " to ".join(map(format_signed, change["interval"] or ()))
    scores = format_score(change["a"]), format_score(change["b"])
    return _BETTER[metric["greater_is_better"]], *scores, format_signed(change["difference"]), interval


def _metric_table(result: Json) -> TableBlock:
    rows = [
        (name, *_numbers(metric, metric), format_p(metric["p"]), metric["verdict"] or "")
        for name, metric in result["metrics"].items()
    ]
    return TableBlock("", ("metric", *_number_headers(result), "p", "verdict"), rows)


def _slice_table(result: Json, most: int) -> TableBlock:
    slices = result["slices"]
    rows = [
        (
            f"{part['group']} = {format_slice(part['value'])}",
            f"{part['examples']:,}",
            *_numbers(part, result["metrics"][part["metric"]]),
            format_p(part["corrected_p"]),
        )
        for part in slices[:most]
    ]
    note = f"{cut_note(len(rows), len(slices), 'slices')} The p-values are corrected for the number of slices."
    headers = ("slice", "examples", *_number_headers(result), "p")
    return TableBlock(f"Slices that moved most, in {slices[0]['metric']}", headers, rows, note.strip())


def _signatures(run: Json) -> TableBlock:
    a, b = (dict(flattened(run["signature"][side])) for side in "ab")
    rows = [(key, a.get(key, ""), "the same" if a.get(key) == b.get(key) else b.get(key, "")) for key in a | b]
    return TableBlock("", ("name", "a", "b"), rows)


def _reasons(result: Json) -> Iterator[str]:
    """Yield why each metric got its verdict, or has no value."""
    mixed = len({metric["verdict"] for metric in result["metrics"].values()} - {None}) > 1
    for name, metric in result["metrics"].items():
        if metric["reason"]:
            verdict = f" ({metric['verdict']})" if mixed and metric["verdict"] else ""
            says_needed = metric["needed"] and "seeds" not in metric  # With seeds, the advice weighs both ways.
            needed = f"; about {_amount(metric['needed'], result)} would settle it" if says_needed else ""
            yield f"{name}{verdict}: {metric['reason']}{needed}"


def _amount(examples: int, result: Json) -> str:
    """Return a number of examples like a set's, in the terms of that set."""
    return f"{examples:,} times as much data" if result["examples"] == 1 else f"{examples:,} examples"


def _advice(run: Json) -> Iterator[str]:
    """Yield what can be done about a verdict that is missing or inconclusive."""
    pooled = {"pooled": _pooled_as_set(run)} if "pooled" in run else {}
    results = pooled if pooled and len(run["sets"]) > _MANY_SETS else {**run["sets"], **pooled}
    about_seeds = list(seed_advice(results, judged=bool(run["verdict"]), named=len(run["sets"]) > 1))
    yield from about_seeds
    if run["verdict"] is None:
        rounding = f", or {option('margin', 'rounding')}" if "positions" in run.get("rounding", {}) else ""
        yield f"no verdict: give the loss that is too large, as in {option('margin', 0.01)}{rounding}"
    elif run["verdict"] == "inconclusive" and not about_seeds:
        line = f"to settle it, add {'text' if any('windows' in each for each in run['sets'].values()) else 'examples'}"
        if any(result.get("broken") is not None for result in run["sets"].values()):
            margin = option("margin", "changed_labels=0.01" if on_command_line() else {"changed_labels": 0.01})
            line += f"; or bound the labels that change, on any amount of unlabelled data ({margin})"
        yield f"{line}; widen the margin only if such a loss is acceptable"


def _findings(result: Json) -> Iterator[str]:
    """Yield what changed in a set, example by example."""
    for name, own in result.get("flips_by_metric", {}).items():
        counts = f": {own['broken']:,} broken, {own['fixed']:,} fixed" if own["flips"] else ""
        yield f"{name}: {own['flips']:,} of {result['examples']:,} examples changed label{counts}"
    if "flips" in result and "flips_by_metric" not in result:
        line = f"{result['flips']:,} of {result['examples']:,} examples changed {result.get('flips_of', 'label')}"
        if result["flips"] and result.get("broken") is not None:
            line += f": {result['broken']:,} broken, {result['fixed']:,} fixed"
        yield line
    yield from distance_lines(result)
