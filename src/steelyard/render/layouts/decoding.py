"""The layout of `verify`'s decoding check."""

from __future__ import annotations

import json

from steelyard.render.blocks import Block, Json, Section, TableBlock
from steelyard.render.layouts.cells import counted, format_magnitude
from steelyard.render.layouts.outputs import on_one_line

_MEASURES = {"kl_divergence": "KL divergence", "shortfall": "shortfall"}


def describe_decoding(found: Json) -> str:
    """Return what the check found, as a part of the verdict's sentence."""
    if not found["ran"]:
        opening = "decoding is broken" if found["verdict"] == "fail" else "decoding could not be run"
        return f"{opening} ({found['reason']})"
    samples = found["samples"]
    if found["verdict"] == "pass":
        longest = max(each["prompt_tokens"] + each["tokens"] for each in samples)
        return f"decoding is sound on {counted(len(samples), 'prompt')}, to a length of {longest:,} tokens"
    failed = [each for each in samples if each["verdict"] == "fail"]
    worst = failed[0] if len(failed) == 1 else found
    where = f" after a prompt of {worst['prompt_tokens']:,} tokens" if len(failed) == 1 else ""
    decoding, one_pass = (format_magnitude(worst[key], digits=2) for key in ("while_decoding", "in_one_pass"))
    distances = f"{_MEASURES[found['measure']]} {decoding} against {one_pass}"
    return f"decoding is clearly worse than the candidate's own full pass{where} ({distances})"


def decoding_section(found: Json, *, full: bool) -> Section:
    """Return each prompt's distances, and both models' texts. A terminal has the texts of one prompt only."""
    samples, measure = found["samples"], _MEASURES[found["measure"]]
    rows = [
        (
            f"{each['prompt_tokens']:,}",
            *(format_magnitude(each[key], digits=2) for key in ("while_decoding", "in_one_pass", "limit")),
            each["verdict"],
            _difference(each["first_difference"]),
        )
        for each in samples
    ]
    headers = ("prompt tokens", "decoding", "one pass", "limit", "verdict", "first differing token")
    note = (
        f"The numbers are b's {measure} from a, in nats a token, on the {found['tokens']:,} tokens that b wrote. "
        "Decoding is at fault only if it is much further off than one pass over the same tokens."
    )
    blocks: list[Block] = [TableBlock("", headers, rows, note)]
    if not full:
        differing = [each for each in samples if each["first_difference"]]
        samples = sorted(differing, key=lambda each: each["verdict"] != "fail")[:1]
    texts = [[on_one_line(each[key]) for key in ("prompt", "a", "b")] for each in samples]
    return Section("Decoding", [*blocks, TableBlock("Generations", ("prompt", "a writes", "b writes"), texts)])


def _difference(first: Json | None) -> str:
    if first is None:
        return "none"
    a, b = (json.dumps(first[side], ensure_ascii=False) for side in "ab")
    return f"token {first['position']}: {b} for {a}"
