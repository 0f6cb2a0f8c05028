"""What `verify` tries on a sample: other batch shapes, a language model's whole outputs, and the layers."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from typing import Any

import numpy as np

from steelyard.analysis.comparing.outputs import Outputs, compare_outputs
from steelyard.arrays.frameworks import Array, to_numpy, widen
from steelyard.errors import require
from steelyard.models import machine
from steelyard.models.base import Model
from steelyard.models.outputs import run_batch
from steelyard.runner.plan import Plan

_SEED = 20_011
_SHARE, _FEWEST, _MOST = 30, 8, 64  # one sequence in 30 is tried again, which adds a tenth to one evaluation
_MIXED_ROWS, _MIXED_TOKENS = 8, 2048
# As a share of the largest output, what rounding in another order can explain. A few roundoffs, grown through a model.
_ROUNDING = {"bfloat16": 2.0**-4, "float16": 2.0**-7}
_ROUNDING_OTHERWISE = 2.0**-13


def _sample(plan: Plan, name: str, fewest: int, most: int) -> Array:
    count = len(plan.encodings[name].lengths)
    return np.random.default_rng(_SEED).permutation(count)[: max(fewest, min(count // _SHARE, most))]


def _largest_set(plan: Plan) -> str:
    return max(plan.encodings, key=lambda name: len(plan.encodings[name].lengths))


def _other_batches(lengths: Array, sample: Array, *, padded: bool) -> list[Array]:
    """Each sequence alone, and then with other companions and padding than the plan gave it."""
    rows = int(np.clip(_MIXED_TOKENS // lengths[sample].max(), 2, _MIXED_ROWS))
    if padded:
        mixed = [sample[start : start + rows] for start in range(0, len(sample), rows)]
    else:
        mixed = [np.array([one, np.flatnonzero(lengths == lengths[one])[0]]) for one in sample]
    return [*sample[:, None], *(batch if len(batch) > 1 else batch.repeat(2) for batch in mixed)]


def try_batching(model: Model, plan: Plan, outputs: dict[str, Array]) -> dict[str, Any]:
    """Whether the model's answers move, by more than rounding, when a sample runs in batches of other shapes."""
    name = _largest_set(plan)
    encoding, sample = plan.encodings[name], _sample(plan, name, _FEWEST, _MOST)
    first = np.arange(len(encoding.lengths) + 1) if encoding.first_outputs is None else encoding.first_outputs
    largest, scale, flipped = 0.0, 0.0, set()
    labelled = len(model.labels) > 1
    with machine.threads(model.spec.threads):
        for batch in _other_batches(encoding.lengths, sample, padded=plan.signature["plan"]["padded"]):
            planned = np.concatenate([outputs[name][first[one] : first[one + 1]] for one in batch])
            again = run_batch(model, plan.collate(name, batch))
            largest = max(largest, float(np.nan_to_num(np.abs(again - planned), nan=np.inf).max()))
            scale = max(scale, float(np.abs(planned).max()))
            if labelled:
                flipped.update(batch.repeat(np.diff(first)[batch])[again.argmax(axis=1) != planned.argmax(axis=1)])
    depends = largest > _ROUNDING.get(model.dtype, _ROUNDING_OTHERWISE) * scale
    flips = len(flipped.intersection(sample)) if labelled else None
    return {"depends": depends, "sequences": len(sample), "largest_difference": largest, "flips": flips}


def next_token_outputs(a: Model, b: Model, plan: Plan, name: str) -> Outputs | None:
    """The distance of two language models' predictions on a few windows; an evaluation keeps only their losses."""
    parts = []
    for window in _sample(plan, name, 1, 8):
        batch = plan.collate(name, np.array([window]))
        with machine.threads(a.spec.threads):
            old, new = (widen(to_numpy(model.forward(batch, 0)))[0, :-1][batch["scored"][0, 1:]] for model in (a, b))
        if old.shape != new.shape:
            return None
        parts.append(compare_outputs(old, new))
    positions = [part.positions for part in parts]
    columns = {key: [getattr(part, key) for part in parts] for key in dataclasses.asdict(parts[0])}
    means = {key: float(np.average(columns[key], weights=positions)) for key in ("kl_divergence", "top1_agreement")}
    largest = {key: max(columns[key]) for key in ("largest_difference", "largest_kl_divergence")}
    return Outputs(sum(positions), **means, **largest, sampled=True)


def check_layers(baseline: Model, candidate: Model, plan: Plan) -> Any:
    """Every module's error on one batch of middling length.

    A candidate of the baseline's own dtype is judged against it, with a float64 copy as the golden. For any other,
    the baseline is the golden, and the modules are only ranked.
    """
    from steelyard.parity import layers

    torch = require("torch", "text")
    name, sequences = plan.locate(len(plan) // 2)
    batch, device = plan.collate(name, sequences[:4]), machine.own_device(baseline.spec.device)
    taken = inspect.signature(baseline.module.forward).parameters
    tensors = {key: torch.tensor(value, device=device) for key, value in batch.items() if key != "scored"}
    by_name = {key: value for key, value in tensors.items() if key in taken} | (
        {"use_cache": False} if "use_cache" in taken else {}
    )
    inputs = by_name if "input_ids" in taken else tuple(tensors.values())[: len(taken)]
    with machine.threads(baseline.spec.threads):
        if candidate.dtype != baseline.dtype or baseline.dtype in ("float64", "int8"):
            return layers(candidate.module, golden=baseline.module, inputs=inputs)
        golden = copy.deepcopy(baseline.module).double()
        return layers(candidate.module, baseline=baseline.module, golden=golden, inputs=inputs)
