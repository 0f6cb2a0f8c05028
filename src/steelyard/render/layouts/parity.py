"""The layout of a parity result. It reads the JSON form, so that a stored result is shown exactly as a fresh one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from steelyard.render.blocks import (
    BinnedPlot,
    Block,
    Document,
    Json,
    LayerPlot,
    PlotBlock,
    Row,
    Section,
    TableBlock,
    TextBlock,
)
from steelyard.render.layouts.cells import cut_note, flattened

PARITY_FORMAT = 2
"""The version of the JSON form. Format 2 added `max_lone`, and raised the scale of rows that cancel."""

_WORST_FIRST = ("fail", "inconclusive", "pass")
_MOST_NOTABLE, _MOST_OTHERS = 3, 20
_MOST_IN_FULL, _MOST_LISTED, _MOST_RANKED = 8, 500, 10  # on a page
_SEED = re.compile(r"^seed \d+: ")
_FURTHER_MEASURES = {"largest error": "max_absolute", "largest ULPs": "max_ulps", "mean ULPs": "mean_ulps"}
_PAGE_HEADERS = ("shape", "RMS error, units", "baseline's RMS", "largest ULPs", "baseline's ULPs")
_LAYER_ERRORS = {
    "added": "added",
    "accumulated": "so far",
    "baseline_added": "baseline\nadded",
    "baseline_accumulated": "baseline\nso far",
}


def lay_out_parity(result: Json, *, table: bool = False, details: bool = False, full: bool = False) -> Document:
    """Return the verdict and the most notable tensors in full, or every tensor with `details`.

    With `table`, each tensor or module gets a row. Without, the other failures get a line each.
    """
    tensors = result["tensors"]
    if full:
        tensors = _worst_first(tensors)
    in_full = tensors if details else tensors[:_MOST_IN_FULL] if full else _notable(result)
    sections = [layer_section(result, full=full)] if (table or full) and "layers" in result else []
    if full:
        listed = _tensor_table(tensors[:_MOST_LISTED])
        sections.append(Section("Tensors", [replace(listed, note=cut_note(len(listed.rows), len(tensors), "tensors"))]))
    elif table and not sections:
        sections.append(Section("", [_tensor_table(tensors).without(*_PAGE_HEADERS)]))
    sections += [tensor_section(tensor, result["histogram_edges"] if full else None) for tensor in in_full]
    if full:
        policy = list(flattened(result["policy"], "policy."))
        sections.append(Section("Signature", [TableBlock("", ("name", "value"), policy)]))
    elif not table:
        sections.append(Section("", [_other_failures(result, in_full)]))
    verdict = result["verdict"]
    return Document("Parity", sections, verdict=verdict, headline=_headline(result), warnings=result["warnings"])


def _headline(result: Json) -> str:
    """Return the verdict with the counts of tensors, or with the module at fault or those that add most error."""
    verdict = result["verdict"]
    if "layers" not in result:
        counts = Counter(tensor["verdict"] for tensor in result["tensors"])
        tally = ", ".join(f"{counts[each]:,} {each}" for each in _WORST_FIRST if counts[each])
        scheme = f", as a product of {result['quantization']}" if "quantization" in result else ""
        return f"{verdict} under the {result['policy']['name']} policy (tensors: {tally or 'none on any side'}){scheme}"
    if result["culprit"] is not None:
        return f"fail: the first module at fault is {result['culprit'] or 'the model itself, outside its modules'}"
    if any(tensor["has_baseline"] for tensor in result["tensors"]):
        return f"{verdict}: no module is at fault, in {len(result['layers']):,} calls"
    added = {layer["name"]: layer["added"] for layer in result["layers"]}
    most = ", ".join(f"{name} ({_number(added[name], '.2g')})" for name in result["ranking"][:3])
    return f"{verdict}: no baseline of the same precision, so no culprit; most error is added by {most}"


def _worst_first(tensors: Sequence[Json]) -> list[Json]:
    return sorted(tensors, key=lambda tensor: (_WORST_FIRST.index(tensor["verdict"]), not tensor["warnings"]))


def _troubled(result: Json) -> list[Json]:
    """Return the tensors that did not pass cleanly, worst first."""
    if "layers" in result:  # the outputs of the modules around the first failure only repeat it
        return [tensor for tensor in result["tensors"] if tensor["verdict"] == "fail"][:1]
    troubled = [tensor for tensor in result["tensors"] if tensor["verdict"] != "pass" or tensor["warnings"]]
    return sorted(troubled, key=lambda tensor: _WORST_FIRST.index(tensor["verdict"]))


def _notable(result: Json) -> list[Json]:
    """Return the only tensor, or else the first troubled ones, each on one seed only."""
    if len(result["tensors"]) == 1:
        return list(result["tensors"])
    firsts: dict[str, Json] = {}
    for tensor in _troubled(result):
        firsts.setdefault(_SEED.sub("", tensor["name"]), tensor)
    return list(firsts.values())[:_MOST_NOTABLE]


def _other_failures(result: Json, in_full: Sequence[Json]) -> TextBlock:
    shown = {tensor["name"] for tensor in in_full}
    others = [tensor for tensor in _troubled(result) if tensor["name"] not in shown]
    lines = [
        f"{tensor['name']}: {tensor['verdict']}: {(*tensor['reasons'], *tensor['warnings'])[0]}"
        for tensor in others[:_MOST_OTHERS]
    ]
    if len(others) > _MOST_OTHERS:
        lines.append(f"and {len(others) - _MOST_OTHERS:,} more")
    return TextBlock(lines)


def _number(value: float | None, spec: str = ".4g") -> str:
    """Return a measure that was taken. JSON holds it as None where it is infinite or NaN."""
    return "not finite" if value is None else format(value, spec)


def _optional(value: float | None, spec: str = ".4g") -> str:
    return "" if value is None else format(value, spec)


def _tensor_table(tensors: Sequence[Json]) -> TableBlock:
    rows = []
    for tensor in tensors:
        ours, theirs = (tensor[side] or {} if tensor["judged"] else {} for side in ("candidate", "baseline"))
        own = _optional(ours.get("mean_ulps"), ".3g"), _optional(ours.get("cosine"), ".6f")
        both = (_optional(errors.get(key)) for key in ("rms_units", "max_ulps") for errors in (ours, theirs))
        judgement = tensor["verdict"], _nearest_limit(tensor)
        rows.append((tensor["name"], tensor["dtype"], *judgement, *own, str(tensor["shape"]), *both))
    return TableBlock("", ("tensor", "dtype", "verdict", "nearest limit", "mean ULPs", "cosine", *_PAGE_HEADERS), rows)


def _nearest_limit(tensor: Json) -> str:
    """Return the criterion that uses most of its limit, or why no criterion decides."""
    if tensor["mismatch"] or tensor["findings"].keys() - {"unequal"} or not tensor["criteria"]:
        return re.split("[:;]", tensor["reasons"][0])[0] if tensor["reasons"] else ""

    def rank(criterion: Json) -> tuple[bool, bool, bool, float]:
        # Half of all sound values are rounded toward zero, so that share says nothing until it is past a limit.
        telling = criterion["name"] != "truncated_share"
        used = (criterion["value"] or 0) / (criterion["limit"] or 1)
        return not criterion["passes"], criterion["warns"], telling or not criterion["passes"], used

    nearest = max(tensor["criteria"], key=rank)
    text = f"{nearest['name']} {_number(nearest['value'], '.3g')}/{_number(nearest['limit'], '.3g')}"
    return f"{text} (warning)" if nearest["warns"] else text


def tensor_section(tensor: Json, histogram_edges: Sequence[float] | None = None) -> Section:
    """Return one tensor in full: its reasons, both sides' measures, and where its errors lie."""
    reference = "baseline" if tensor["has_baseline"] else "rounding"
    measures = TableBlock("", ("measure", "candidate", reference, "value", "limit", "remark"), _measure_rows(tensor))
    places = [*tensor["clusters"], *map(_worst_element, tensor["worst"])]
    blocks: list[Block] = [TextBlock([*tensor["reasons"], *tensor["warnings"]]), measures, TextBlock(places)]
    sides = {"candidate": tensor["candidate"], reference: tensor["baseline"]}
    counts = {name: errors["histogram"] for name, errors in sides.items() if errors and any(errors["histogram"])}
    if histogram_edges and counts:
        plot = BinnedPlot("Histogram of errors", "error, in roundoff units", histogram_edges, counts)
        blocks.append(PlotBlock([plot]))
    kind = f" ({tensor['dtype']} {tensor['shape']})" if tensor["dtype"] else ""
    return Section(f"{tensor['name']}{kind}: {tensor['verdict']}", blocks)


def _measure_rows(tensor: Json) -> list[Row]:
    rows: list[Row] = []
    for each in tensor["criteria"]:
        remark = "past the limit" if not each["passes"] else "warning" if each["warns"] else ""
        numbers = _number(each["candidate"]), _optional(each["baseline"]), _number(each["value"])
        rows.append((each["name"], *numbers, _number(each["limit"]), remark))
    sides = tensor["candidate"], tensor["baseline"]
    if all(sides) and tensor["judged"]:
        rows += [(name, *(_number(own[key]) for own in sides), "", "", "") for name, key in _FURTHER_MEASURES.items()]
        rows.append(("cosine", *(_number(own["cosine"], ".6f") for own in sides), "", "", ""))
    return rows


def _worst_element(element: Json) -> str:
    values = (f"{side} {element[side]}" for side in ("candidate", "baseline", "golden") if element[side] is not None)
    return f"worst {element['index']}: {', '.join(values)}"


def layer_section(result: Json, *, full: bool, verdicts: bool = True) -> Section:
    """Return the error of each module call. A page folds them away, under a plot and the modules that add most.

    Without `verdicts`, only faults are marked, so that no other verdict stands beside that of `verify`.
    """
    layers, word = result["layers"], "verdict" if verdicts else "remark"
    marks = {verdict: verdict for verdict in _WORST_FIRST} if verdicts else {"fail": "at fault"}
    rows = {
        layer["name"]: (
            str(call),
            f"{layer['name']}\n  {layer['note']}" if layer["note"] else layer["name"],
            layer["type"],
            marks.get(layer["verdict"], ""),
            *(_optional(layer[key], ".1e") for key in _LAYER_ERRORS),
        )
        for call, layer in enumerate(layers, 1)
    }
    headers = ("call", "module", "type", word, *_LAYER_ERRORS.values())
    if not full:
        table = TableBlock("", headers, list(rows.values())).without("call", "type")
        return Section("" if verdicts else "Relative error by module", [table])
    ranked = TableBlock(
        "Modules that add most error", headers, [rows[name] for name in result["ranking"][:_MOST_RANKED]]
    )
    every = TableBlock(f"All {len(layers):,} calls", headers, list(rows.values()), folded=True)
    return Section("Layers", [_layer_plot(result), ranked, every])


def _layer_plot(result: Json) -> PlotBlock:
    layers, series = result["layers"], {}
    for key, label in _LAYER_ERRORS.items():
        # A module that holds others would only repeat what they add.
        errors = [layer[key] if layer["innermost"] or "accumulated" in key else None for layer in layers]
        if any(error is not None for error in errors):
            series[label] = errors
    at_fault = (
        index for index, layer in enumerate(layers) if layer["path"] == result["culprit"] and layer["verdict"] == "fail"
    )
    return PlotBlock([LayerPlot("Error by layer", series, next(at_fault, None))] if series else [])
