"""What `verify` tries on a sample of the items: other batch shapes, and the error that each layer adds."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.arrays.device import widen_module
from steelyard.models import machine
from steelyard.models.calling import ModuleCaller
from steelyard.models.protocol import Model
from steelyard.record.columns import Table, to_column
from steelyard.runner.outputs import numeric_outputs
from steelyard.runner.plan import Plan
from steelyard.runner.recording import forward_inputs
from steelyard.runner.task import Items
from steelyard.runner.worker import run_batch

_SEED = 20_011
_SHARE, _FEWEST, _MOST = 30, 8, 64  # One item in 30 is tried again, which adds a tenth to one evaluation.
_FEWEST_LONG = 2  # of the items of a paired pass, such as windows of text, each of which has many outputs
_MIXED_ITEMS, _MIXED_BUDGETS = 8, 4
_LAYER_ITEMS = 4
# As a share of the largest output, what rounding in another order can explain: a few roundoffs, grown through a model.
_ROUNDING = {"bfloat16": 2.0**-4, "float16": 2.0**-7}
_ROUNDING_OTHERWISE = 2.0**-13


def sample_items(items: Items, fewest: int, most: int) -> Array:
    """Return the indices of a random sample of the items, which is the same every time."""
    count = len(items.costs)
    return np.random.default_rng(_SEED).permutation(count)[: max(fewest, min(count // _SHARE, most))]


def _other_batches(items: Items, sample: Array) -> list[Array]:
    """Return batches in which each item of the sample runs alone, and then in other company than the plan gave it."""
    if len(np.unique(items.buckets)) == 1:
        size = int(np.clip(_MIXED_BUDGETS * items.budget // items.costs[sample].max(), 2, _MIXED_ITEMS))
        mixed = [sample[start : start + size] for start in range(0, len(sample), size)]
    else:
        mixed = [np.array([one, np.flatnonzero(items.buckets == items.buckets[one])[0]]) for one in sample]
    return [*sample[:, None], *(batch if len(batch) > 1 else batch.repeat(2) for batch in mixed)]


def try_batching(model: Model, plan: Plan, outputs: Mapping[str, Table]) -> dict[str, Any]:
    """Return whether the model's answers move, by more than rounding, when a sample runs in batches of other shapes."""
    name = plan.largest_set
    items, labelled = plan.items[name], len(model.info.labels) > 1
    fewest = _FEWEST if plan.task.paired_pass() is None else _FEWEST_LONG
    sample, largest, scale, flipped = sample_items(items, fewest, _MOST), 0.0, 0.0, set()
    for batch in _other_batches(items, sample):
        planned, rows = numeric_outputs(outputs[name].take(to_column(batch)))
        again = numeric_outputs(run_batch(plan.task, model, items.take(batch)))[0]
        moved = np.subtract(again, planned, out=np.zeros(planned.shape), where=again != planned)
        largest = float(np.nan_to_num(np.abs(moved), nan=np.inf).max(initial=largest))
        scale = float(np.abs(planned).max(initial=scale, where=np.isfinite(planned)))
        flipped.update(batch[rows][again.argmax(axis=1) != planned.argmax(axis=1)])
    rounding = next((share for dtype, share in _ROUNDING.items() if dtype in model.info.dtype), _ROUNDING_OTHERWISE)
    depends = largest > rounding * scale
    flips = len(flipped.intersection(sample)) if labelled else None
    return {"depends": depends, "sequences": len(sample), "largest_difference": largest, "flips": flips}


def check_layers(baseline: Model, candidate: Model, plan: Plan) -> Any:
    """Return every module's error on a few items of middling size.

    A candidate of the baseline's own dtype is judged against it, with a float64 copy as the golden. For any other,
    the baseline is the golden, and the modules are only ranked.
    """
    from steelyard.parity import layers

    old, new = baseline.info, candidate.info
    name, indices = plan.locate(len(plan) // 2)
    arrays = forward_inputs(plan.task, baseline, plan.items[name].take(indices[:_LAYER_ITEMS]))
    inputs = ModuleCaller(old.module, old.spec, old.head).arguments(arrays)
    with machine.threads(old.spec.threads), old.head.calling(old.module), new.head.calling(new.module):
        if new.dtype != old.dtype or old.dtype == "float64" or old.quantised_share:
            return layers(new.module, golden=old.module, inputs=inputs)
        return layers(new.module, baseline=old.module, golden=widen_module(copy.deepcopy(old.module)), inputs=inputs)
