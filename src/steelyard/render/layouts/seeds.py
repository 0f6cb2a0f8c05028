"""The part of a comparison's layout that shows the seeds of two recipes."""

from __future__ import annotations

from collections.abc import Iterator

from steelyard.render.blocks import Block, Json, TableBlock
from steelyard.render.layouts.cells import counted, format_score


def _with_seeds(result: Json) -> dict[str, Json]:
    return {name: metric for name, metric in result["metrics"].items() if "seeds" in metric}


def seed_blocks(result: Json) -> list[Block]:
    """Return the range of each side's runs, and where the uncertainty comes from."""
    rows, runs = [], []
    for name, metric in _with_seeds(result).items():
        seeds = metric["seeds"]
        runs = [f"{counted(len(seeds[side]), 'run')} of {side}" for side in "ab"]
        shares = _share(seeds["share_of_seeds"]), _share(seeds["share_of_examples"])
        rows.append((name, _range(seeds["a"]), _range(seeds["b"]), *shares))
    headers = ("metric", *runs, "by seeds", "by examples")
    return [TableBlock("Seeds", headers, rows, "The percentages are shares of the variance of b - a.")] if rows else []


def _range(scores: list[float | None]) -> str:
    defined = sorted(score for score in scores if score is not None)
    ends = " to ".join(dict.fromkeys(map(format_score, defined[:1] + defined[-1:])))
    return ends or "undefined"


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def seed_advice(results: Json, *, judged: bool, named: bool) -> Iterator[str]:
    """Yield, for each question that a comparison of recipes leaves open, whether seeds or examples would settle it.

    The `results` are by set. They are `judged` if there is a verdict, and `named` if a line must say which it is of.
    """
    for set_name, result in results.items():
        for name, metric in _with_seeds(result).items():
            seeds, (low, high) = metric["seeds"], metric["interval"] or (0, 0)
            if not (metric["verdict"] == "inconclusive" if judged else low < 0 < high):
                continue
            examples = seeds["examples_needed"] or metric["needed"]
            ways = [f"about {seeds['runs_needed']:,} seeds a side"] if seeds["runs_needed"] else []
            ways += [f"about {examples:,} examples"] if examples else []
            goal = "settle it" if judged else "show a difference of this size"
            if len(ways) == 1:
                advice = f"{ways[0]} would {goal}; more {'seeds' if examples else 'examples'} alone would not"
            elif ways:
                advice = f"{' or '.join(ways)} would {goal}"
            else:
                advice = f"neither seeds nor examples alone would {goal}; more {seeds['more']} would help most"
            yield f"{set_name}, {name}: {advice}" if named else f"{name}: {advice}"
