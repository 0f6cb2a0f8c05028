"""The page of a parity result."""

from __future__ import annotations

from steelyard.analysis.comparing.wording import Json
from steelyard.analysis.verdicts import WORST_FIRST, tally
from steelyard.render.page import plots
from steelyard.render.page.blocks import Block, Content, Notes, Plots, Section, Table, first_of, flattened

_MOST_LISTED, _MOST_IN_FULL, _MOST_RANKED = 500, 8, 10
_ERRORS = {
    "added": "added",
    "accumulated": "accumulated",
    "baseline_added": "baseline, added",
    "baseline_accumulated": "baseline, accumulated",
}


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def _line(tensor: Json) -> tuple[str, ...]:
    errors = [(tensor[side] or {}).get(key) for key in ("rms_units", "max_ulps") for side in ("candidate", "baseline")]
    return tensor["name"], tensor["verdict"], tensor["dtype"], str(tensor["shape"]), *map(_number, errors)


def _in_full(tensor: Json, edges: list[float]) -> Section:
    stand_in = "baseline" if tensor["has_baseline"] else "rounding"
    blocks: list[Block] = [Notes([*tensor["reasons"], *tensor["warnings"], *tensor["clusters"]])]
    criteria = [
        (each["name"], *(_number(each[key]) for key in ("candidate", "baseline", "value", "limit")), _remark(each))
        for each in tensor["criteria"]
    ]
    blocks.append(Table("", ("measure", "candidate", stand_in, "value", "limit", "remark"), criteria))
    sides = {"candidate": tensor["candidate"], stand_in: tensor["baseline"]}
    if counts := {name: errors["histogram"] for name, errors in sides.items() if errors and any(errors["histogram"])}:
        blocks.append(Plots([plots.binned("Histogram of errors", "error, in roundoff units", edges, counts)]))
    worst = [
        (str(each["index"]), each["candidate"], each["baseline"] or "", each["golden"]) for each in tensor["worst"]
    ]
    blocks.append(Table("Worst elements", ("index", "candidate", "baseline", "golden"), worst))
    return Section(f"{tensor['name']}: {tensor['verdict']}", blocks)


def _remark(criterion: Json) -> str:
    return "past the limit" if not criterion["passes"] else "warning" * criterion["warns"]


def layer_section(result: Json) -> Section:
    """The error by layer: a plot, the modules that add most, and all of them."""
    modules, culprit = result["layers"], result.get("culprit")
    lines = {  # a module that holds others would only repeat what they add
        label: [each[key] if each["innermost"] or "accumulated" in key else None for each in modules]
        for key, label in _ERRORS.items()
    }
    lines = {label: line for label, line in lines.items() if any(error is not None for error in line)}
    at_fault = (at for at, each in enumerate(modules) if each["path"] == culprit and each["verdict"] == "fail")
    marked = next(at_fault, None)
    headers = ("call", "module", "type", "verdict", *_ERRORS.values(), "note")
    cells = [
        (str(at + 1), each["name"], each["type"], each["verdict"] or "",
         *(_number(each.get(key)) for key in _ERRORS), each.get("note") or "")
        for at, each in enumerate(modules)
    ]  # fmt: skip
    by_name = {line[1]: line for line in cells}
    blocks: list[Block] = [
        Notes([] if culprit is None else [f"The first module at fault is {culprit or 'the model itself'}."]),
        Plots([plots.layers("Error by layer", lines, marked)] if lines else []),
        Table("Modules that add most error", headers, [by_name[name] for name in result["ranking"][:_MOST_RANKED]]),
        Table(f"All {len(modules):,} calls", headers, cells, folded=True),
    ]
    return Section("Layers", blocks)


def content(result: Json) -> Content:
    """From what `steelyard parity --json` prints, or the `to_json` of a check of layers."""
    tensors = sorted(
        result["tensors"], key=lambda tensor: (WORST_FIRST.index(tensor["verdict"]), not tensor["warnings"])
    )
    reasons = [f"tensors: {tally(tensor['verdict'] for tensor in tensors)}"] if tensors else []
    if result.get("culprit") is not None:
        reasons.append(f"the first module at fault is {result['culprit'] or 'the model itself'}")
    headers = ("tensor", "verdict", "dtype", "shape", "RMS error, units", "baseline's", "largest ULPs", "baseline's")
    lines = list(map(_line, tensors[:_MOST_LISTED]))
    listed = Table("", headers, lines, first_of(len(lines), len(tensors), "tensors"))
    sections = [layer_section(result)] if result.get("layers") else []
    sections.append(Section("Tensors", [listed, Notes(result["warnings"], warning=True)]))
    sections += [_in_full(tensor, result["histogram_edges"]) for tensor in tensors[:_MOST_IN_FULL]]
    sections.append(Section("Signature", [Table("", ("name", "value"), list(flattened(result["policy"], "policy.")))]))
    return Content("Parity", [f"under the {result['policy']['name']} policy"], sections, result["verdict"], reasons)
