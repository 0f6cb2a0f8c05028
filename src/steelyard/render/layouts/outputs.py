"""The layout of how far two models' outputs are apart: in a few lines, or for a language model token by token."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from steelyard.metrics.evidence import MarkedText
from steelyard.render.blocks import Block, Json, PlotBlock, StepPlot, TableBlock, TextBlock
from steelyard.render.layouts.cells import counted, format_magnitude, interval_header
from steelyard.render.layouts.rounding import against_floor

_QUANTILES = {
    "0.001": "0.1%",
    "0.01": "1%",
    "0.1": "10%",
    "0.5": "median",
    "0.9": "90%",
    "0.99": "99%",
    "0.999": "99.9%",
}
_FEWEST_PLOTTED = 100  # tokens in one step of a plot by position
_FEW_TOKENS, _FEW_RANGES, _FEW_CHARACTERS = 3, 4, 40


def _share(value: float) -> str:
    """Return a share in percent, rounded down, so that 100% means every position."""
    return f"{math.floor(value * 1e4 + 1e-9) / 100:g}%"


def _percent(value: float) -> float:
    return float(f"{100 * value:.2g}")


def _points(value: float) -> str:
    return f"{_percent(value):+g}" if value else "0"


def _ratio(value: float | None) -> str:
    return f"{value:.4f}" if value is not None and value < 100 else format_magnitude(value)


def _quoted(token: str) -> str:
    return f'"{on_one_line(token)}"'


def on_one_line(text: str) -> str:
    """Return a model's text with its line breaks spelt out."""
    return text.replace("\n", "\\n")


def _kl_sentence(result: Json) -> str:
    """Return a set's mean KL divergence, with its interval and its floor."""
    line = (
        f"KL divergence {'at least ' if result.get('lower_bound') else ''}{format_magnitude(result['kl_divergence'])}"
    )
    if ends := result.get("kl_interval"):
        line += f" ({' to '.join(map(format_magnitude, ends))})"
    return line + against_floor(result)


def distance_lines(result: Json) -> Iterator[str]:
    """Yield how far a set's outputs are apart, if that is known. For a language model, `token_blocks` has the rest."""
    if "largest_difference" not in result:
        return
    if "by_position" in result:
        yield _kl_sentence(result)
        return
    line = f"outputs differ by up to {format_magnitude(result['largest_difference'])}"
    if result["sampled"]:
        line += f" (on a sample of {result['positions']:,} positions)"
    if result["top1_agreement"] is None:
        yield line + against_floor(result)
        return
    yield f"{line}; top-1 agreement {_share(result['top1_agreement'])}"
    quantiles = result.get("kl_quantiles") or {}
    spread = [f"{_QUANTILES[key]} {format_magnitude(quantiles[key])}" for key in ("0.5", "0.99") if key in quantiles]
    largest = f"largest {format_magnitude(result['largest_kl_divergence'])}"
    yield f"{_kl_sentence(result)}; {', '.join([*spread, largest])}"


def token_blocks(result: Json, *, full: bool) -> list[Block]:
    """Return a language model's distance over all tokens: its means, its distribution and course, and the worst."""
    if "by_position" not in result:
        return []
    if not result["largest_difference"] and result["kl_divergence"] == 0 and not result["lower_bound"]:
        return [TextBlock(["The two models' logits are the same at every token."])]
    course: Block = PlotBlock(_plots(result)) if full else TextBlock([_course(result)])
    blocks = [_mean_table(result), course, _quantile_table(result), _worst_table(result, full=full)]
    return [*blocks, _position_table(result)] if full else blocks


def _mean_table(result: Json) -> TableBlock:
    change, bound = result["probability_change"], ", at least" if result["lower_bound"] else ""
    measures = [
        (f"KL divergence{bound}", format_magnitude, result["kl_divergence"], result["kl_interval"]),
        ("top-1 agreement", _share, result["top1_agreement"], result["top1_interval"]),
        ("perplexity, b over a", _ratio, result["perplexity_ratio"], result["perplexity_ratio_interval"]),
        ("right token's probability, b - a, in points", _points, change["mean"], change["interval"]),
    ]
    rows = [(name, spell(value), " to ".join(map(spell, ends or ()))) for name, spell, value, ends in measures]
    return TableBlock("Every token", ("measure", "mean", interval_header(result)), rows)


def _quantile_table(result: Json) -> TableBlock:
    changes = result["probability_change"]["quantiles"]
    rows = [
        ("KL divergence", *(format_magnitude(result["kl_quantiles"][key], digits=2) for key in _QUANTILES)),
        ("probability, in points", *(_points(changes[key]) for key in _QUANTILES)),
    ]
    return TableBlock("Quantiles over the tokens", ("", *_QUANTILES.values()), rows)


def _joined(ranges: Sequence[Json], fewest: float) -> list[Json]:
    """Return ranges of positions with neighbours joined until each has so many tokens, since a few show only noise."""
    groups: list[list[Json]] = [[]]
    for each in ranges:
        if sum(part["positions"] for part in groups[-1]) >= fewest:
            groups.append([])
        groups[-1].append(each)

    def mean(parts: list[Json], key: str) -> float | None:
        if any(part[key] is None for part in parts):
            return None
        return float(sum(part[key] * part["positions"] for part in parts) / sum(part["positions"] for part in parts))

    means = ("kl_divergence", "top1_agreement")
    return [{"first": g[0]["first"], "last": g[-1]["last"], **{key: mean(g, key) for key in means}} for g in groups]


def _course(result: Json) -> str:
    """Return the mean KL divergence in a few ranges of positions, on one line."""
    ranges = _joined(result["by_position"], result["positions"] / (_FEW_RANGES + 1))
    described = (
        f"{format_magnitude(each['kl_divergence'])} after {each['first']:,} to {each['last']:,}" for each in ranges
    )
    return f"KL divergence by tokens of context: {'; '.join(described)}"


def _position_table(result: Json) -> TableBlock:
    rows = [
        (
            f"{each['first']:,} to {each['last']:,}",
            f"{each['positions']:,}",
            format_magnitude(each["kl_divergence"]),
            _share(each["top1_agreement"]),
        )
        for each in result["by_position"]
    ]
    headers = ("tokens of context", "tokens", "KL divergence", "top-1 agreement")
    note = "Where windows overlap, only the first of a document scores the tokens with little context."
    return TableBlock("By position in the context", headers, rows, note, folded=True)


def _plots(result: Json) -> list[StepPlot]:
    floor = (result.get("rounding") or {}).get("kl_divergence")
    marks = {"rounding": floor} if floor else {}
    ranges = _joined(result["by_position"], min(_FEWEST_PLOTTED, result["positions"] / 8))
    edges = [*(each["first"] for each in ranges), ranges[-1]["last"] + 1]
    kl, agreement = ([each[key] for each in ranges] for key in ("kl_divergence", "top1_agreement"))
    context = "tokens of context"
    return [
        _histogram(result, marks),
        StepPlot("KL divergence by position", context, "KL divergence", edges, kl, "y", marks),
        StepPlot("Top-1 agreement by position", context, "% of tokens", edges, [100 * each for each in agreement]),
    ]


def _histogram(result: Json, marks: Json) -> StepPlot:
    """Return the bins from the first that holds a token to the last. The outermost ones also hold all beyond them."""
    edges, (below, *counts, above) = result["kl_histogram"]["edges"], result["kl_histogram"]["counts"]
    counts[0], counts[-1] = counts[0] + below, counts[-1] + above
    held = list(itertools.compress(range(len(counts)), counts))
    edges, counts = edges[held[0] : held[-1] + 2], counts[held[0] : held[-1] + 1]
    means = {**marks, "mean": result["kl_divergence"]} if result["kl_divergence"] else marks
    return StepPlot("Distribution of the KL divergence", "KL divergence", "tokens", edges, counts, "x", means)


def _worst_table(result: Json, *, full: bool) -> TableBlock:
    """Return the tokens at which the models differ most. A terminal has only a few, with less of their text."""
    rows = []
    for each in result["worst_tokens"] if full else result["worst_tokens"][:_FEW_TOKENS]:
        before, token, after = (on_one_line(each[part]) for part in ("before", "token", "after"))
        text = f"{before[-_FEW_CHARACTERS:]}[{token}]"
        if full:
            text = MarkedText([(before, False), (token, True), (after, False)])
        chances = [f"{_percent(each[side]['probability']):g}%" for side in "ab"]
        where = f"{each['example']}" if result["examples"] > 1 else ""
        tops = (_quoted(each[side]["top"]) for side in "ab")
        rows.append(
            (text, format_magnitude(each["kl_divergence"]), *tops, " to ".join(chances), where, f"{each['position']:,}")
        )
    headers = ("text", "KL", "a expects", "b expects", "probability", "example", "context")
    note = "The marked token is the text's own. Its probability is given under a, and then under b."
    table = TableBlock("Worst tokens", headers, rows, note)
    return table if full else table.without("example", "context")


def describe_size(result: Json) -> str:
    """Return how much a set holds, for its heading."""
    if "windows" not in result:
        return counted(result["examples"], "example")
    size = f"{counted(result['positions'], 'token')} in {counted(result['windows'], 'window')}"
    return f"{size} of {result['examples']:,} documents" if result["examples"] > 1 else size
