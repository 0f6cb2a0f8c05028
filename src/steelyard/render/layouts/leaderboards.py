"""The layout of a leaderboard. It reads the JSON form, so that a stored result is shown exactly as a fresh one."""

from __future__ import annotations

from dataclasses import replace

from steelyard.errors import on_command_line
from steelyard.render.blocks import Document, IntervalPlot, Json, PlotBlock, Row, Section, TableBlock
from steelyard.render.layouts.cells import counted, format_level, format_p, format_score, format_signed

_MOST_PLOTTED = 40
_MANY_SETS = 8
_MOST_NAMED = 3


def lay_out_leaderboard(board: Json, *, full: bool = False) -> Document:
    """Return each ranking's table, and who could be the best. A page also has plots, and the unranked metrics.

    Many sets get one row each in a single table. A page then has their own tables too, folded.
    """
    level = format_level(board["confidence"])
    overall = [_section(each, level, full=full) for each in board["rankings"] if _is_overall(each)]
    of_sets = [each for each in board["rankings"] if not _is_overall(each)]
    if len({each["set"] for each in of_sets}) > _MANY_SETS:
        by_set = [_overview(of_sets, level, full=full)]
    else:
        by_set = [_section(each, level, full=full) for each in of_sets]
    # A page is read from its top, and a terminal from its end.
    sections = [*overall, *by_set] if full else [*by_set, *overall]
    reasons = [_finding(board), f"with {level} confidence, all the entries' true places lie in their ranges"]
    return Document("Leaderboard", sections, reasons=reasons, warnings=board["warnings"])


def _is_overall(ranking: Json) -> bool:
    """Return whether a ranking is by the mean over the sets, or of the set that pools the others."""
    return ranking["set"] in (None, "pooled")


def _section(ranking: Json, level: str, *, full: bool) -> Section:
    table = _table(ranking, level)
    if not full:
        return Section(_heading(ranking), [table.without(f"{level} interval")])
    note = "Places and p-values are corrected for the number of comparisons, and the intervals are not."
    return Section(_heading(ranking), [replace(table, note=note), _plots(ranking, level), _other_scores(ranking)])


def _overview(rankings: list[Json], level: str, *, full: bool) -> Section:
    """Return one table with each set's leader, and on a page each set's own tables, folded."""
    rows = [(each["set"], f"{each['examples']:,}", each["metric"], *_leaders(each)) for each in rankings]
    note = ""
    if not full:
        note = "--out shows every set's table, and --sets a few." if on_command_line() else "sy.page shows every table."
    blocks = [TableBlock("", ("set", "examples", "metric", "leader", "score", "may be best"), rows, note)]
    for ranking in rankings if full else ():
        blocks.append(replace(_table(ranking, level), title=_heading(ranking), folded=True))
        blocks.append(replace(_other_scores(ranking), title=f"{ranking['set']}: other scores", folded=True))
    return Section(counted(len({each["set"] for each in rankings}), "set"), blocks)


def _leaders(ranking: Json) -> tuple[str, str, str]:
    """Return the name and the score of the leader, and the entries that may be the best."""
    standings = ranking["standings"]
    best = [each["name"] for each in standings if each["could_be_best"]]
    if not best:
        return "", "undefined", ""
    if len(best) == len(standings):
        best = ["any"]
    elif len(best) > _MOST_NAMED:
        best = [f"{len(best)} of the {len(standings)}"]
    return standings[0]["name"], format_score(standings[0]["score"]), ", ".join(best)


def _finding(board: Json) -> str:
    if board["winner"] is not None:
        return f"winner: {board['winner']} is better than all the others"
    if not board["could_be_best"]:
        return "no winner: no entry has a score"
    return f"no winner: the best may be any of {', '.join(board['could_be_best'])}"


def _heading(ranking: Json) -> str:
    name = "mean over the sets" if ranking["set"] is None else ranking["set"]
    better = "higher" if ranking["greater_is_better"] else "lower"
    heading = f"{ranking['metric']} on {counted(ranking['examples'], 'example')}; {better} is better"
    return f"{name}: {heading}" if name else heading


def _table(ranking: Json, level: str) -> TableBlock:
    recipes = any(standing["runs"] > 1 for standing in ranking["standings"])
    rows: list[Row] = [
        (
            standing["name"],
            " to ".join(map(str, dict.fromkeys(standing["place_interval"] or ()))),
            str(standing["runs"]) if recipes else "",
            format_score(standing["score"]),
            format_signed(standing["difference"]) if at else "",
            "" if None in standing["interval"] else " to ".join(map(format_signed, standing["interval"])),
            format_p(standing["corrected_p"]),
            "yes" if standing["could_be_best"] else "no",
        )
        for at, standing in enumerate(ranking["standings"])
    ]
    headers = ("name", "place", "runs", "score", "score - leader's", f"{level} interval", "p", "may be best")
    return TableBlock("", headers, rows)


def _plots(ranking: Json, level: str) -> PlotBlock:
    shown = [standing for standing in ranking["standings"] if standing["place"]][:_MOST_PLOTTED]
    gaps = {each["name"]: (each["difference"], *each["interval"]) for each in shown}
    places = {each["name"]: (each["place"], *each["place_interval"]) for each in shown}
    best = [each["name"] for each in shown if each["could_be_best"]]
    plots = [
        IntervalPlot(f"Difference from the leader, with its {level} interval", ranking["metric"], gaps, best, 0),
        IntervalPlot("Possible places; green entries may be the best", "place", places, best, 1),
    ]
    return PlotBlock(plots if shown else [])


def _other_scores(ranking: Json) -> TableBlock:
    standings = [standing for standing in ranking["standings"] if standing["other_scores"]]
    rows = [(standing["name"], *map(format_score, standing["other_scores"].values())) for standing in standings]
    return TableBlock("Other scores", ("name", *ranking["standings"][0]["other_scores"]), rows)
