"""A comparison in words. It reads the JSON form, so that a stored result is told exactly as a fresh one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from steelyard.analysis.comparing.estimates import LEVEL
from steelyard.analysis.report import spell_value
from steelyard.utils.escaping import escape_controls

Json: TypeAlias = Mapping[str, Any]
Line: TypeAlias = tuple[str, ...]

_NUMBERS = ("better", "a", "b", "b - a", f"{LEVEL:.0%} interval")
METRIC_HEADERS = ("metric", *_NUMBERS, "p", "verdict")
SLICE_HEADERS = ("slice", "examples", *_NUMBERS, "corrected p")
_MOST_POSITIONS = 8
_BETTER = {True: "higher", False: "lower", None: "not stated"}


def spell_stored(value: float | None) -> str:
    """A score as JSON holds it."""
    return spell_value(math.nan if value is None else float(value))


def spell_slice(group: str, value: object) -> str:
    """The name of a slice."""
    return escape_controls(f"{group} = {'(missing)' if value is None else value}")


def _signed(value: float | None) -> str:
    if not value:
        return "" if value is None else "0"
    return f"{value:+.4f}" if 1e-3 <= abs(value) < 1e3 else f"{value:+.2g}" if abs(value) < 1 else f"{value:+.6g}"


def _p(p: float | None) -> str:
    return "" if p is None else "<0.0001" if p < 1e-4 else f"{p:.2g}"


def _numbers(change: Json, metric: Json) -> Line:
    interval = " to ".join(map(_signed, change["interval"] or ()))
    scores = spell_stored(change["a"]), spell_stored(change["b"])
    return _BETTER[metric["greater_is_better"]], *scores, _signed(change["difference"]), interval


def metric_lines(result: Json) -> list[Line]:
    """The cells under `METRIC_HEADERS`."""
    metrics = result["metrics"].items()
    return [
        (escape_controls(name), *_numbers(each, each), _p(each["p"]), each["verdict"] or "") for name, each in metrics
    ]


def slice_lines(result: Json, most: int) -> list[Line]:
    """The cells under `SLICE_HEADERS`, for the first slices."""
    return [
        (
            spell_slice(each["group"], each["value"]),
            f"{each['examples']:,}",
            *_numbers(each, result["metrics"][each["metric"]]),
            _p(each["corrected_p"]),
        )
        for each in result["slices"][:most]
    ]


def reasons(result: Json) -> Iterator[str]:
    """Why each metric got its verdict, or has no value."""
    mixed = len({metric["verdict"] for metric in result["metrics"].values()} - {None}) > 1
    for name, metric in result["metrics"].items():
        if metric["reason"]:
            name += f" ({metric['verdict']})" if mixed and metric["verdict"] else ""
            more = f"; about {metric['needed']:,} examples would settle it" if metric["needed"] else ""
            yield escape_controls(f"{name}: {metric['reason']}{more}")


def advice(run: Json) -> Iterator[str]:
    """What can be done about an inconclusive verdict."""
    if run["verdict"] == "inconclusive":
        labelled = any(each.get("broken") is not None for each in run["sets"].values())
        unlabelled = (
            "; or bound the labels that change, on any amount of unlabelled data (--margin changed_labels=0.01)"
        )
        yield f"to settle it, add examples{unlabelled * labelled}; widen --margin only if such a loss is acceptable"


def findings(result: Json) -> Iterator[str]:
    """What changed example by example."""
    if "flips" in result:
        line = f"{result['flips']:,} of {result['examples']:,} examples changed {result.get('flips_of', 'label')}"
        if result["flips"] and result.get("broken") is not None:
            line += f": {result['broken']:,} broken, {result['fixed']:,} fixed"
        yield line
    if "largest_difference" in result:
        line = f"outputs differ by up to {_size(result['largest_difference'])}"
        if result["top1_agreement"] is not None:
            line += (
                f"; KL divergence {_size(result['kl_divergence'])} (at most {_size(result['largest_kl_divergence'])})"
            )
            line += f"; top-1 agreement {math.floor(result['top1_agreement'] * 1e4 + 1e-9) / 100:g}%"
        yield line + (f" (on a sample of {result['positions']:,} positions)" if result["sampled"] else "")


def _size(value: float | None) -> str:
    return "infinity" if value is None else f"{value:.3g}"


def run_findings(run: Json) -> Iterator[str]:
    """What `verify` measured beside the scores."""
    if dtypes := run.get("dtypes"):
        yield escape_controls(f"run: a in {dtypes['a']}; b in {dtypes['b']}")
    if (share := run.get("changed_share")) is not None:
        yield f"changed: {share:.1%} of a's parameters have other values or another dtype in b"
    if share := run.get("quantised_share"):
        yield f"quantised: {share:.1%} of b's parameters, not counting embeddings and a language model's head"
    if speed := run.get("speed"):
        seconds = f"{speed['a_seconds']:.3g} s for a, {speed['b_seconds']:.3g} s for b"
        yield f"speed: b is {speed['ratio']:.2f} times as fast ({seconds})"
    if size := run.get("size"):
        megabytes = f"{size['a_bytes'] / 1e6:,.4g} MB for a, {size['b_bytes'] / 1e6:,.4g} MB for b"
        yield f"size: b's weights take {size['ratio']:.2f} times the room ({megabytes})"
    if batching := run.get("batching"):
        moved = f"outputs moved by up to {_size(batching['largest_difference'])}"
        moved += "" if batching["flips"] is None else f", and {batching['flips']} changed label"
        finding = "depend on batching" if batching["depends"] else "do not depend on batching, beyond rounding"
        yield f"batching: b's answers {finding} (of {batching['sequences']} sequences run in other batches, {moved})"
    if layers := run.get("layers"):
        if layers["culprit"] is None:
            yield escape_controls(f"layers: most error is added by {', '.join(layers['ranking'][:3]) or 'none'}")
        else:
            yield escape_controls(f"layers: the first module at fault is {layers['culprit'] or 'the model itself'}")


def spell_text(example: Json) -> str:
    """An example's text, or its pair of texts."""
    texts = (example.get(name) for name in ("text", "text_pair"))
    return "\n".join(" ".join(map(str, t)) if isinstance(t, list) else str(t) for t in texts if t is not None)


def spell_labels(example: Json, names: Sequence[str]) -> list[str]:
    """An example's labels under these names. Of sequences of tags, only the places where the last two differ."""
    labels = [example.get(name) for name in names]
    old, new = labels[-2:] if len(labels) > 1 else (None, None)
    if not (isinstance(old, list) and isinstance(new, list) and len(old) == len(new)):
        return ["" if each is None else f"{each:.6g}" if isinstance(each, float) else str(each) for each in labels]
    words = example.get("text") or ()
    words = words.split(" ") if isinstance(words, str) else words
    words = words if len(words) == len(old) else range(len(old))
    places = [at for at in range(len(old)) if old[at] != new[at]]
    more = ["..."] * (len(places) > _MOST_POSITIONS)
    return [
        "\n".join([*(f"{words[at]}: {tags[at]}" for at in places[:_MOST_POSITIONS] if tags), *more]) for tags in labels
    ]


def changed_table(examples: Sequence[Json], most_each: int) -> tuple[Line, list[Line]]:
    """Headers and cells for the first few examples of each kind of change."""
    kinds = ([each for each in examples if each["change"] == kind] for kind in ("broken", "fixed", "changed"))
    shown = [each for kind in kinds for each in kind[:most_each]]
    names = [name for name in ("query", "target", "a", "b") if any(each.get(name) is not None for each in shown)]
    texts = any(map(spell_text, shown))
    lines = [
        (str(each["id"]), each["change"], *spell_labels(each, names), *[spell_text(each)] * texts) for each in shown
    ]
    return ("id", "change", *names, *["text"] * texts), lines
