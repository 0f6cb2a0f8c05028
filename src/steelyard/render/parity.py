"""Parity results in a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.table import Column, Table
from rich.text import Text

from steelyard.render.console import console, warn
from steelyard.utils.escaping import escape_controls

if TYPE_CHECKING:
    from steelyard.parity import LayersResult, Result
    from steelyard.parity.results import TensorResult

VERDICT_COLOURS = {"pass": "green", "fail": "bold red", "inconclusive": "yellow"}


def show_parity(result: Result, *, details: bool = False) -> None:
    """One line a tensor, then the first troubled ones in full (all, with `details`), then the verdict."""
    out = console()
    table = _table(["tensor", "dtype", "verdict", "nearest limit"], ["mean ULPs", "cosine"])
    for tensor in result.tensors:
        errors = tensor.measures.candidate if tensor.measures.judged else None
        numbers = [f"{errors.mean_ulps:.3g}", f"{errors.cosine:.6f}"] if errors else []
        table.add_row(
            escape_controls(tensor.name), tensor.measures.dtype, _verdict(tensor.verdict), _nearest(tensor), *numbers
        )
    out.print(table)
    _finish(result, list(result.tensors) if details else result._notable())


def show_layers(result: LayersResult) -> None:
    """One line a module call, in order, then the first output at fault in full, then the verdict."""
    keys = ["added", "accumulated"]
    keys += [f"baseline_{key}" for key in keys if result.has_baseline]
    table = _table(["module", "verdict"], [key.replace("_", "\n").replace("accumulated", "so far") for key in keys])
    for layer in result.layers:
        errors = (getattr(layer, key) for key in keys)
        name = Text(escape_controls(layer.name), "bold red" if layer.path == result.culprit else "")
        name.append(f"\n  {escape_controls(layer.note)}" if layer.note else "", "dim")
        verdict = _verdict(layer.verdict) if layer.verdict else ""
        table.add_row(name, verdict, *("" if error is None else f"{error:.1e}" for error in errors))
    console().print(table)
    _finish(result, result._notable())


def _finish(result: Result, in_full: list[TensorResult]) -> None:
    out = console()
    for tensor in in_full:
        out.print(f"\n{tensor}", soft_wrap=True)
    warn(result.warnings)
    out.print(Text(f"\n{escape_controls(result._headline())}", VERDICT_COLOURS[result.verdict]), soft_wrap=True)


def _table(words: list[str], numbers: list[str]) -> Table:
    columns = [Column(title, overflow="fold", no_wrap=title == "verdict") for title in words]
    columns += [Column(title, justify="right", no_wrap=True) for title in numbers]
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _verdict(verdict: str) -> Text:
    return Text(verdict, VERDICT_COLOURS[verdict])


def _nearest(tensor: TensorResult) -> str:
    """The criterion that uses most of its limit, or why no criterion decides."""
    measures = tensor.measures
    if measures.mismatch or measures.findings.keys() - {"unequal"} or not tensor.criteria:
        return tensor.reasons[0].partition(":")[0].partition(";")[0]
    # Half of all sound values are rounded toward zero, so that share says nothing until it is past a limit.
    telling = [each for each in tensor.criteria if each.name != "truncated_share" or each.warns or not each.passes]
    nearest = max(telling, key=lambda each: (not each.passes, each.warns, each.value / (each.limit or 1)))
    return f"{nearest.name} {nearest.value:.3g}/{nearest.limit:.3g}" + " (warning)" * nearest.warns
