"""`verify --stop-early`: the models take the examples in a seeded random order, until a look settles the verdict.

The order, the looks and the batches between two looks are fixed before anything runs. So a sorted file cannot mislead
it, and where a run stops does not depend on the workers.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from steelyard.analysis.comparing.margins import Margin
from steelyard.analysis.comparing.runs import ComparedRun
from steelyard.analysis.comparing.sameness import SAMPLE
from steelyard.analysis.comparing.sampling import caution_at
from steelyard.analysis.comparing.sequential import Look, plan_looks
from steelyard.analysis.verdicts import Check
from steelyard.arrays import Array
from steelyard.distributed.pool import WorkerPool
from steelyard.models.turns import WaitingModel
from steelyard.render.layouts.summary import describe_stop
from steelyard.runner import running
from steelyard.runner.evaluation import Evaluation
from steelyard.runner.margins import confidence_of, metric_margins
from steelyard.runner.passes import Passes, have_same_batches
from steelyard.runner.plan import Plan
from steelyard.runner.scorer import IN_SAMPLE
from steelyard.runner.settings import Settings
from steelyard.runner.task import Items, group_names, with_columns
from steelyard.runner.worker import Job

Sides: TypeAlias = tuple[Evaluation, Evaluation]
Judge: TypeAlias = Callable[[Sides, Settings], ComparedRun]

_SEED = 20_011
_FIRST_LOOK = {"example": 100, "window": 8}
# A mean distance has no bound, and one text's windows are clusters of tokens. An early pass rests on as many of either
# as `compare` asks for, in every set, so that a fault in a few of them had its chance to show.
_FEWEST_TO_PASS = {"example": 300, "window": 30}


@dataclass(frozen=True)
class Looks:
    """The looks of one run.

    Attributes:
        unit: what is drawn: "example", or "window" if a set is only a few long documents.
        ranks: for each set, the place of each example or window in the random order.
    """

    looks: list[Look]
    unit: str
    ranks: Mapping[str, Array]

    @classmethod
    def of(cls, sides: Sides, settings: Settings) -> Looks:
        """Plan the looks by the largest set. Each takes the same share of every set."""
        plan, unit = sides[0].plan, "example"
        counts = {name: len(each.table) for name, each in plan.sets.items()}
        windows = {name: len(each.costs) for name, each in plan.items.items()}
        are_few = any(counts[name] < min(_FEWEST_TO_PASS["example"], windows[name]) for name in counts)
        if plan.task.scores_windows and have_same_batches(sides) and are_few:
            counts, unit = windows, "window"
        looks = plan_looks(max(counts.values()), _FIRST_LOOK[unit], confidence_of(settings))
        return cls(looks, unit, {name: np.random.default_rng(_SEED).permutation(n) for name, n in counts.items()})

    def staged(self, side: Evaluation) -> Evaluation:
        """Return an evaluation in which no batch holds items of two looks, and whose workers keep its model loaded."""
        if len(self.looks) == 1:
            return side
        items = {
            name: replace(each, buckets=each.buckets * len(self.looks) + self._stages(name, each))
            for name, each in side.plan.items.items()
        }
        plan, info = replace(side.plan, items=items), side.model.info
        signature = {**side.scorer.signature, "plan": {**plan.signature, "looks": len(self.looks)}}
        if not isinstance(side.model, WaitingModel):
            side.model.info = replace(info, spec=replace(info.spec, resident=True))
        return Evaluation(side.model, plan, replace(side.scorer, signature=signature), range(len(plan)))

    def run(
        self,
        sides: Sides,
        passes: Passes,
        pool: WorkerPool,
        progress: running.ProgressListener,
        judge: Judge,
        settings: Settings,
        margin: Margin,
    ) -> ComparedRun:
        """Run the `staged` sides from look to look, and return the comparison at the one that settled the verdict.

        `margin` is that of the scores, and is None if only the distance of the outputs is judged.
        """
        running.reserve_workers(pool, Job(sides[0].plan.task, (sides[0].model, sides[1].model)), len(sides[0].plan))
        passes.resume()
        stages = [self._stages_of_batches(side.plan) for side in sides]
        for stage, look in enumerate(self.looks):
            for side, own in zip(sides, stages, strict=True):
                side.numbers = np.flatnonzero(own <= stage).tolist()
            passes.run(pool, progress)
            progress.step(f"judging {self._count(look):,} {self.unit}s")
            at_level = replace(settings, scoring=replace(settings.scoring, interval=look.level))
            if look.share == 1:
                break
            # Intervals for metrics and slices that have no say in the verdict would take most of a look's time.
            old, new = sample = self._sample(sides[0], stage), self._sample(sides[1], stage)
            needed = _without_extras(old, settings, margin), _without_extras(new, settings, margin)
            if self._settles(judge(needed, at_level), look) and self._settles(run := judge(sample, at_level), look):
                return self._described(run, stage)
        return self._described(judge(sides, at_level), len(self.looks) - 1)

    def _stages(self, name: str, items: Items) -> Array:
        """Return for each item of a set the number of the first look that has it."""
        ranks = self.ranks[name]
        sizes = [look.size(len(ranks)) for look in self.looks]
        return np.searchsorted(sizes, ranks if self.unit == "window" else ranks[items.examples], side="right")

    def _stages_of_batches(self, plan: Plan) -> Array:
        stages = {name: self._stages(name, items) for name, items in plan.items.items()}
        return np.array([stages[name][indices[0]] for name, indices in map(plan.locate, range(len(plan)))])

    def _count(self, look: Look) -> int:
        return sum(look.size(len(ranks)) for ranks in self.ranks.values())

    def _sample(self, side: Evaluation, stage: int) -> Evaluation:
        """Return a copy of an evaluation that scores only what has run by this look, and says so in its signature."""
        sets, task = dict(side.scorer.sets), side.plan.task
        for name, items in side.plan.items.items():
            table = sets[name].table
            if self.unit == "window":
                has_run = self._stages(name, items) <= stage
                table, drawn = task.of_windows(table, has_run), np.isin(np.arange(len(table)), items.examples[has_run])
            else:  # An example may have no items, and only for one of the models: a text of one token has none.
                drawn = self.ranks[name] < self.looks[stage].size(len(table))
            sets[name] = replace(sets[name], table=with_columns(table, **{IN_SAMPLE: drawn}))
        signature = {**side.scorer.signature, SAMPLE: f"{self._count(self.looks[stage])} random {self.unit}s"}
        return replace(side, scorer=replace(side.scorer, sets=sets, signature=signature))

    def _settles(self, run: ComparedRun, look: Look) -> bool:
        """Return whether the verdict at a look before the last may end the run."""
        judges_distance = any(each.judges_distance for each in run.sets.values())
        if run.verdict == "pass" and (judges_distance or self.unit == "window"):
            fewest = _FEWEST_TO_PASS[self.unit] * caution_at(look.level)
            return all(look.size(count) >= min(fewest, count) for count in map(len, self.ranks.values()))
        return run.verdict != "inconclusive"

    def _described(self, run: ComparedRun, stage: int) -> ComparedRun:
        """Return the run with the entry `stop_early`, and with a check that says what its scores are of."""
        found: dict[str, Any] = {
            "stopped": stage + 1 < len(self.looks),
            "unit": self.unit,
            "run": self._count(self.looks[stage]),
            "of": self._count(self.looks[-1]),
            "look": stage + 1,
            "looks": len(self.looks),
        }
        check = Check("stop_early", describe_stop(found))
        return replace(run, details={**run.details, "stop_early": found}, checks=[*run.checks, check])


def _without_extras(side: Evaluation, settings: Settings, margin: Margin) -> Evaluation:
    """Return a copy of an evaluation that scores only what the verdict rests on."""
    scorer = side.scorer
    named = list(metric_margins(margin)) if isinstance(margin, Mapping) else []
    options = replace(scorer.options, metrics=settings.scoring.metrics or named or list(scorer.task.official_metrics))
    sets = {
        name: replace(each, table=each.table.drop_columns(group_names(each.table)))
        for name, each in scorer.sets.items()
    }
    return replace(side, scorer=replace(scorer, sets=sets, options=options))


def plan_of_sample(plan: Plan, side: Evaluation) -> Plan:
    """Return the part of a plan that a side has run, whose items are in the order of that side's `outputs`."""
    if len(side.numbers) == len(side.plan):
        return plan
    places = side.plan.places(side.numbers)
    sets, indices = (places[name].to_numpy() for name in ("set", "item"))
    parts = {name: _part(items, np.sort(indices[sets == at])) for at, (name, items) in enumerate(plan.items.items())}
    return replace(plan, items=parts)


def _part(items: Items, indices: Array) -> Items:
    arrays = {name: getattr(items, name)[indices] for name in ("examples", "costs", "buckets")}
    return replace(items, **arrays, take=lambda chosen: items.take(indices[chosen]))
