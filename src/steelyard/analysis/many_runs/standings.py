"""What a leaderboard found."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steelyard.analysis.run import FORMAT
from steelyard.analysis.tidy import tidy_table
from steelyard.render.blocks import Document
from steelyard.render.layouts.leaderboards import lay_out_leaderboard
from steelyard.render.text import Displayable
from steelyard.utils.home import without_home
from steelyard.utils.strict_json import jsonable

_TIDY = ("name", "runs", "examples", "value", "place", "best_place", "worst_place", "could_be_best")
_TIDY_GAP = ("difference", "low", "high", "corrected_p")


@dataclass(frozen=True)
class Standing:
    """One entry's place in a ranking.

    Attributes:
        runs: how many runs, with different seeds, its score is the mean of.
        place: from 1. Equal scores share a place, and an undefined score has none.
        place_interval: the best and the worst place that it may truly have. These hold for all entries at once.
        could_be_best: whether no other entry is shown to be better.
        difference: its score minus the leader's.
        interval: the paired interval of that difference, not corrected for the number of comparisons.
        corrected_p: the p-value of no difference from the leader, corrected for all pairs on the leaderboard.
        other_scores: its scores by the metrics that nothing is ranked by.
    """

    name: str
    runs: int
    score: float
    place: int | None
    place_interval: tuple[int, int] | None
    could_be_best: bool
    difference: float
    interval: tuple[float, float]
    corrected_p: float
    other_scores: Mapping[str, float]


@dataclass(frozen=True)
class Ranking:
    """The entries' standings by one metric on one set, the best first.

    `set` is None for the mean over all sets, and empty if the runs have no name for the set in common.
    """

    set: str | None
    metric: str
    greater_is_better: bool
    examples: int
    standings: Sequence[Standing]

    @property
    def could_be_best(self) -> list[str]:
        """The entries that cannot be told from the best."""
        return [standing.name for standing in self.standings if standing.could_be_best]

    @property
    def winner(self) -> str | None:
        """The entry that is shown to be better than all the others, if there is one."""
        return self.could_be_best[0] if len(self.could_be_best) == 1 else None


@dataclass(frozen=True, repr=False)
class Leaderboard(Displayable):
    """Rankings of runs or recipes. With probability `confidence`, all that they claim holds at once.

    Attributes:
        rankings: one for each set and ranked metric, and last those by the mean over the sets, if they have one.
    """

    rankings: Sequence[Ranking]
    confidence: float
    warnings: Sequence[str] = ()

    @property
    def could_be_best(self) -> list[str]:
        """The entries that cannot be told from the best by the mean over the sets, or else in some ranking."""
        deciding = [ranking for ranking in self.rankings if ranking.set is None] or self.rankings
        return list(dict.fromkeys(name for ranking in deciding for name in ranking.could_be_best))

    @property
    def winner(self) -> str | None:
        """The only entry that could be the best, if there is only one."""
        return self.could_be_best[0] if len(self.could_be_best) == 1 else None

    def to_document(self) -> Document:
        """Return the layout that a terminal, `print` and a notebook show."""
        return lay_out_leaderboard(self.to_json())

    def to_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        rankings = [{**dataclasses.asdict(ranking), "winner": ranking.winner} for ranking in self.rankings]
        top = {"format": FORMAT, "kind": "leaderboard", "winner": self.winner, "could_be_best": self.could_be_best}
        whole = {**top, "confidence": self.confidence, "rankings": rankings, "warnings": self.warnings}
        return dict(without_home(jsonable(whole)))

    def to_pandas(self) -> Any:
        """Return a tidy table, with a row for each set, metric and entry."""
        rows = []
        for ranking in self.rankings:
            for standing in ranking.standings:
                entry = {"set": ranking.set, "name": standing.name, "runs": standing.runs, "examples": ranking.examples}
                ends = (*(standing.place_interval or (None, None)), *standing.interval)
                ranked = dict(zip(("best_place", "worst_place", "low", "high"), ends, strict=True))
                rows.append({**vars(standing), **entry, **ranked, "metric": ranking.metric, "value": standing.score})
                rows += [{**entry, "metric": name, "value": value} for name, value in standing.other_scores.items()]
        return tidy_table(rows, (*_TIDY, *_TIDY_GAP))
