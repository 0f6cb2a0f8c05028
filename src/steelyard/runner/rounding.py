"""The step of `verify` that runs the baseline in bfloat16 for a floor, and judges the distance of the outputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from steelyard.analysis.comparing.distance import fail_distance, judge_distance
from steelyard.analysis.comparing.floor import Floor, draw_sample, pool_floors
from steelyard.analysis.comparing.margins import KL, ROUNDING, SQUARED_CHANGE, Limit
from steelyard.analysis.comparing.results import Comparison
from steelyard.analysis.comparing.rounding import settle_floor
from steelyard.analysis.comparing.runs import ComparedRun
from steelyard.analysis.comparing.units import Units, join_units
from steelyard.analysis.run import POOLED
from steelyard.analysis.values import blaming
from steelyard.arrays import Array
from steelyard.errors import option
from steelyard.models import casting, runs_in_torch, variants
from steelyard.models.protocol import Model
from steelyard.models.turns import open_beside
from steelyard.runner import candidates
from steelyard.runner.distances import measure_outputs
from steelyard.runner.plan import Plan
from steelyard.runner.running import ProgressListener
from steelyard.runner.sets import pooled_sets
from steelyard.runner.settings import Settings

# A CPU without bfloat16 runs it eight times slower than float32. So the floor gets about as much work as one batch of
# a model with so many bytes of weights, or a share of a large set. The sample never depends on the clock.
_WORK, _WORK_ON_A_DEVICE, _SHARE = 1 << 27, 1 << 35, 64
_LARGEST_BATCH = 512  # in the cost of its items, such as tokens
_FEWEST_TO_JUDGE = 4
_LARGE_FLOOR = 0.1


class _NoFloorError(Exception):
    """Says why the baseline cannot be run in the other dtype."""


def why_no_floor(baseline: str, settings: Settings) -> str | None:
    """Return why the baseline with this name can have no floor, if that is known before it loads."""
    if not runs_in_torch(baseline):
        return "only a torch model can be run in bfloat16, and the baseline is none"
    if settings.model.dtype is not None and variants.find(settings.model.dtype).quantise:
        return f"{option('dtype', settings.model.dtype)} quantises the baseline"
    return None


class Rounding:
    """Measures floors, as the distance between the baseline and itself in bfloat16. It runs no unit twice.

    If the baseline itself runs in bfloat16, its distance from float32 is the floor. For a candidate that shows only so
    many `top_tokens`, the floor is measured by as many of its own, so that the two are lower bounds of the same kind.
    """

    def __init__(
        self,
        baseline: Model,
        candidate: str,
        plan: Plan,
        settings: Settings,
        progress: ProgressListener,
        top_tokens: int | None = None,
    ) -> None:
        self._baseline, self._plan, self._settings, self._progress = baseline, plan, settings, progress
        self._dtype = "float32" if baseline.info.dtype.partition(",")[0].endswith("bfloat16") else "bfloat16"
        self._is_candidate = candidates.is_variant(candidate) and variants.find(candidate).name == self._dtype
        self._failure = why_no_floor(baseline.info.spec.source, settings)
        self._distance = KL if plan.task.output_kind == "logits" else SQUARED_CHANGE
        self._top_tokens = top_tokens
        self._measured: dict[str, Units] = {}

    def judge(self, run: ComparedRun, limit: Limit | None) -> ComparedRun:
        """Return the run with each set's floor and, given a `limit`, with a verdict on each set's distance."""
        sets = dict(run.sets)
        for name in self._plan.items:  # Sets that are pooled need no verdict beyond their own.
            with blaming(name):
                sets[name] = self._judge_set(name, sets[name], limit)
        pooled = pooled_sets(self._plan.sets, self._plan.task)
        if pooled and len(floors := [floor for name in pooled if (floor := sets[name].floor)]) == len(pooled):
            sets[POOLED] = replace(sets[POOLED], floor=pool_floors(floors))
        if all(each.outputs is None for each in sets.values()):
            return replace(run, sets=sets)
        summary, warnings = self._summary(sets), list(run.warnings)
        if limit == ROUNDING and (summary[KL] or 0) > _LARGE_FLOOR:
            warnings.append(
                f"bfloat16 itself takes this model far from float32, to a KL divergence of {summary[KL]:.2g}, so a "
                "candidate within rounding may be much worse too"
            )
        return replace(run, sets=sets, warnings=warnings, details={**run.details, "rounding": summary})

    def _judge_set(self, name: str, comparison: Comparison, limit: Limit | None) -> Comparison:
        if comparison.failure is not None:
            return comparison if limit is None else fail_distance(comparison, self._distance, limit)
        if comparison.outputs is not None and (units := comparison.outputs.units) is not None:
            try:
                settle = limit == ROUNDING and 0 < units.mean < math.inf
                comparison = replace(comparison, floor=self._floor(name, units, comparison.confidence, settle=settle))
            except _NoFloorError as error:
                self._failure = str(error)
        return comparison if limit is None else judge_distance(comparison, limit, self._failure)

    def _floor(self, name: str, candidate: Units, level: float, *, settle: bool) -> Floor:
        """Return a set's floor, on a sample that is cheap or, to `settle` a verdict, as large as that takes."""
        if self._failure is not None:
            raise _NoFloorError(self._failure)
        if self._is_candidate and math.isfinite(candidate.mean):
            return Floor(candidate, np.ones(len(candidate.ids)))
        count, measure = self._sample_size(name, candidate), functools.partial(self._measure, name, candidate.name)
        if settle:
            return settle_floor(candidate, max(count, _FEWEST_TO_JUDGE), measure, level)
        ids, weights = draw_sample(candidate, count)
        return Floor(measure(ids), weights)

    def _sample_size(self, name: str, candidate: Units) -> int:
        info, items = self._baseline.info, self._plan.items[name]
        batches = max((_WORK if info.spec.device == "cpu" else _WORK_ON_A_DEVICE) // max(info.weight_bytes, 1), 1)
        cost_of_unit = items.costs[self._indices(name, candidate.name, candidate.ids)].sum() / len(candidate.ids)
        return max(int(batches * min(items.budget, _LARGEST_BATCH) / cost_of_unit), len(candidate.ids) // _SHARE, 1)

    def _indices(self, name: str, kind: str, ids: Array) -> Array:
        """Return the indices of the items that make up the examples or the windows with these ids."""
        return np.flatnonzero(np.isin(self._plan.items[name].examples, ids)) if kind == "example" else ids

    def _measure(self, name: str, kind: str, ids: Array) -> Units:
        known = [self._measured[name]] if name in self._measured else []
        if len(new := np.setdiff1d(ids, known[0].ids if known else [])):
            self._progress.step(f"running {len(new):,} {kind}s in {self._dtype}, for the floor")
            try:
                outputs = measure_outputs(self._baseline, self._model, self._plan, name, self._indices(name, kind, new))
            except Exception as error:  # The baseline's own code may raise anything in another dtype.
                cause = str(error)[:300] or type(error).__name__
                raise _NoFloorError(f"the baseline does not run in {self._dtype}: {cause}") from error
            units = None if outputs is None else outputs.units
            if units is None or len(units.ids) < len(new) or not math.isfinite(units.mean):
                raise _NoFloorError(f"in {self._dtype}, the baseline's outputs are not all numbers")
            self._measured[name] = join_units([*known, units])
        return self._measured[name].take(ids)

    @functools.cached_property
    def _model(self) -> Model:
        model = open_beside(
            self._baseline, lambda: candidates.open_variant(self._baseline.info, self._dtype, self._settings)
        )
        if model.info.module is not None:
            casting.lay_out_for_cpu(model.info.module)
        model.info = replace(model.info, top_tokens=self._top_tokens)
        return model

    def _summary(self, sets: Mapping[str, Comparison]) -> dict[str, Any]:
        """Return the floor over all sets, or the reason why there is none."""
        floors = [floor for name in self._plan.items if (floor := sets[name].floor) is not None]
        found = pool_floors(floors).to_json(self._distance) if floors else {"reason": self._failure}
        return {"dtype": self._dtype, KL: None, **found}
