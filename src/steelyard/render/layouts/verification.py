"""The layout of what `verify` adds to a comparison: what was run, and the sections of its further steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from steelyard.render.blocks import Json, Section, TextBlock
from steelyard.render.layouts.cells import format_magnitude
from steelyard.render.layouts.decoding import decoding_section
from steelyard.render.layouts.high_precision import high_precision_section
from steelyard.render.layouts.parity import layer_section
from steelyard.render.layouts.servers import server_findings

_FEW_LAYERS = 10


def what_was_run(run: Json) -> list[Section]:
    """Return the section that says how the two models differ, or none for a result of `compare`."""
    findings = list(_variant_findings(run))
    return [Section("What was run", [TextBlock(findings)])] if findings else []


def step_sections(run: Json, *, full: bool) -> list[Section]:
    """Return a section for each further step that was taken."""
    sections = [decoding_section(run["decoding"], full=full)] if run.get("decoding", {}).get("ran") else []
    if run.get("high_precision"):
        sections.append(high_precision_section(run["high_precision"], full=full))
    if full and run.get("layers"):
        sections.append(layer_section(run["layers"], full=True, verdicts=False))
    return sections


def worst_layers_section(found: Json) -> Section:
    """Return for a terminal the first modules at fault, or else those that add most error. A model has hundreds."""
    at_fault = [layer for layer in found["layers"] if layer["verdict"] == "fail" and found["culprit"] is not None]
    by_name = {layer["name"]: layer for layer in found["layers"]}
    shown = (at_fault or [by_name[name] for name in found["ranking"]])[:_FEW_LAYERS]
    section = layer_section({**found, "layers": shown}, full=False, verdicts=False)
    which = "the first at fault" if at_fault else "the ones that add most error of their own"
    note = f"Of {len(by_name):,} module calls, these are {which}. The page and the JSON have them all."
    return replace(section, blocks=[*section.blocks, TextBlock([note])])


def _variant_findings(run: Json) -> Iterator[str]:
    """Yield what `verify` measured beside the scores."""
    if dtypes := run.get("dtypes"):
        yield f"run: a in {dtypes['a']}; b in {dtypes['b']}"
    if (share := run.get("changed_share")) is not None:
        yield f"changed: {share:.1%} of a's parameters have other values or another dtype in b"
    if share := run.get("quantised_share"):
        yield f"quantised: {share:.1%} of b's parameters, not counting embeddings and a language model's head"
    if "spread" in (speed := run.get("speed", {})):
        spread = " to ".join(f"{ratio:.2f}" for ratio in speed["spread"])
        yield f"speed: b is {speed['ratio']:.2f} times as fast ({spread} in {speed['turns']} turns on a sample)"
    if size := run.get("size"):
        megabytes = f"{size['a_bytes'] / 1e6:,.4g} MB for a, {size['b_bytes'] / 1e6:,.4g} MB for b"
        yield f"size: b's weights take {size['ratio']:.2f} times the room ({megabytes})"
    if server := run.get("server"):
        yield from server_findings(server)
    if batching := run.get("batching"):
        moved = f"outputs moved by up to {format_magnitude(batching['largest_difference'])}"
        if batching["flips"] is not None:
            moved += f", and {batching['flips']} changed label"
        finding = "depend on batching" if batching["depends"] else "do not depend on batching, beyond rounding"
        yield f"batching: b's answers {finding} (of {batching['sequences']} inputs run in other batches, {moved})"
    if layers := run.get("layers"):
        if layers["culprit"] is None:
            yield f"layers: most error is added by {', '.join(layers['ranking'][:3]) or 'none'}"
        else:
            yield f"layers: the first module at fault is {layers['culprit'] or 'the model itself'}"
