"""Which modules of a quantised model to keep in high precision, and what that gains on items that had no say in it."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from steelyard.analysis.comparing.units import estimate_ratio
from steelyard.arrays import Array
from steelyard.errors import option
from steelyard.models.protocol import Arrays, Model
from steelyard.runner.batching import make_batches
from steelyard.runner.plan import Plan
from steelyard.runner.recording import forward_inputs
from steelyard.runner.task import Items, Task

if TYPE_CHECKING:
    from steelyard.models.restoring import Restorer, Size

_RECOMMENDED_SHARE = 0.08
_SHARES = (0.02, _RECOMMENDED_SHARE, 0.25)
_SEED = 20_011
# A classifier's KL comes from the few examples that it is unsure of, so it needs many more items than a text does.
_EXAMPLE_SHARE, _FEWEST_EXAMPLES, _MOST_EXAMPLES, _EXAMPLES_AT_ONCE = 8, 32, 256, 8
_TOKENS, _FEWEST_SEQUENCES = 1024, 4
_LONGEST_SEQUENCE = 512  # A backward pass keeps every layer's activations.


class _NoPlan(Exception):
    """There is no plan, for the reason given."""


def plan_high_precision(baseline: Model, candidate: Model, plan: Plan) -> dict[str, Any]:
    """Return `keep_in_high_precision`, and in `high_precision` the ranking and measurements that it rests on."""
    try:
        found = _rank_and_measure(baseline, candidate, plan)
    except _NoPlan as reason:
        return {"keep_in_high_precision": [], "high_precision": {"reason": str(reason)}}
    recommended = next(each for each in found["plans"] if each["recommended"])
    return {"keep_in_high_precision": recommended["modules"], "high_precision": found}


def _rank_and_measure(baseline: Model, candidate: Model, plan: Plan) -> dict[str, Any]:
    from steelyard.models.restoring import Restorer, restorable_modules

    if plan.task.output_kind != "logits":
        raise _NoPlan("this task's outputs are not a distribution, and have no KL divergence")
    sizes = restorable_modules(baseline.info.module, candidate.info.module)
    if sizes is None or baseline.info.labels != candidate.info.labels:
        raise _NoPlan("the two models are not built alike, so one's modules cannot stand in for the other's")
    if not sizes:
        raise _NoPlan("no module has other weights in the candidate")
    items = plan.items[plan.largest_set]
    ranked_on, measured_on = _two_samples(items, labelled=plan.task.head.labelled)
    restorer = Restorer(baseline.info, candidate.info, sizes)
    gains = _estimate_gains(restorer, _batches(plan.task, baseline, items, ranked_on))
    ranking = sorted(gains, key=lambda path: gains[path] / sizes[path].bytes, reverse=True)
    chosen = {share: _choose(ranking, sizes, share) for share in _SHARES}
    plans = list(dict.fromkeys(chosen.values()))
    parts = [restorer.divergences(each, [(), *plans]) for each in _batches(plan.task, baseline, items, measured_on)]
    (before, *afters), positions = (np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))
    if not 0 < before.sum() < math.inf:
        raise _NoPlan("the KL divergence on the sample is zero or not finite")
    described = [
        _describe(modules, sizes, before, after, positions) | {"recommended": modules == chosen[_RECOMMENDED_SHARE]}
        for modules, after in zip(plans, afters, strict=True)
    ]
    return {
        "ranked_on": len(ranked_on),
        "measured_on": len(measured_on),
        "positions": int(positions.sum()),
        "kl_divergence": float(before.sum() / positions.sum()),
        "plans": described,
        "ranking": [{"module": path, **vars(sizes[path]), "estimated_share": gains[path]} for path in ranking],
    }


def _two_samples(items: Items, *, labelled: bool) -> tuple[Array, Array]:
    """Return the indices of some items of the set's first half, and of some of its second.

    Neighbouring windows share text, so the halves are not drawn at random, and one item between them is left out.
    """
    count, generator = len(items.costs), np.random.default_rng(_SEED)
    if count < 2:
        raise _NoPlan(
            "a plan is measured on other items than those that choose it, and there is only one; give more data, "
            f"or a lower {option('max_length')}"
        )
    if labelled:
        size = int(np.clip(count // _EXAMPLE_SHARE, _FEWEST_EXAMPLES, _MOST_EXAMPLES))
    else:
        size = max(_FEWEST_SEQUENCES, math.ceil(_TOKENS / items.costs.mean()))
    middle = count // 2
    first, second = np.arange(middle), np.arange(min(middle + 1, count - 1), count)
    return generator.permutation(first)[:size], generator.permutation(second)[:size]


def _batches(task: Task, model: Model, items: Items, indices: Array) -> Iterator[Arrays]:
    """Yield the model's inputs for these items, in batches that are small enough for a backward pass."""
    costs = items.costs[indices]
    budget = min(items.budget, _EXAMPLES_AT_ONCE * costs.max()) if task.head.labelled else 0
    for batch in make_batches(costs, items.buckets[indices], budget):
        arrays = forward_inputs(task, model, items.take(indices[batch]))
        if not task.head.labelled and "input_ids" in arrays and all(each.ndim == 2 for each in arrays.values()):
            arrays = {name: each[:, :_LONGEST_SEQUENCE] for name, each in arrays.items()}
        yield arrays


def _estimate_gains(restorer: Restorer, batches: Iterator[Arrays]) -> dict[str, float]:
    """Return the share of the KL divergence that each module seems to cause, for those that seem to cause any."""
    sums: dict[str, float] = collections.defaultdict(float)
    for arrays in batches:
        try:
            gains = restorer.gains(arrays)
        except RuntimeError as error:
            raise _NoPlan(f"the ranking needs a backward pass, which failed ({str(error)[:200]})") from error
        for path, gain in gains.items():
            sums[path] += gain
    positive = {path: gain for path, gain in sums.items() if 0 < gain < math.inf}
    if not positive:
        raise _NoPlan("restoring no single module would lower the KL divergence")
    total = math.fsum(positive.values())
    return {path: gain / total for path, gain in positive.items()}


def _choose(ranking: Sequence[str], sizes: Mapping[str, Size], share: float) -> tuple[str, ...]:
    """Return the first module of the ranking, and each later one that still fits in this share of the weights."""
    chosen = [ranking[0]]
    left = share * sum(size.weights for size in sizes.values()) - sizes[ranking[0]].weights
    for path in ranking[1:]:
        if sizes[path].weights <= left:
            chosen.append(path)
            left -= sizes[path].weights
    return tuple(chosen)


def _describe(
    modules: Sequence[str], sizes: Mapping[str, Size], before: Array, after: Array, positions: Array
) -> dict[str, Any]:
    """Return a plan's cost and effect, given each row's summed KL divergence without it and with it."""
    low, high = estimate_ratio(before - after, before).interval
    return {
        "modules": list(modules),
        "weight_share": sum(sizes[path].weights for path in modules) / sum(size.weights for size in sizes.values()),
        "bytes": sum(sizes[path].bytes for path in modules),
        "kl_divergence": float(after.sum() / positions.sum()),
        "removed_share": float(1 - after.sum() / before.sum()),
        "removed_interval": None if math.isnan(low) else [low, min(high, 1.0)],
    }
