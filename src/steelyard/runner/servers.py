"""The step of `verify` that runs a server again on a sample, to show how much its answers vary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from steelyard.analysis.comparing.lower_bounds import lower_bounds
from steelyard.models.protocol import Model, TopTokens
from steelyard.record.columns import Table, to_column
from steelyard.runner.outputs import numeric_outputs
from steelyard.runner.plan import Plan
from steelyard.runner.probes import sample_items
from steelyard.runner.worker import run_batch

_SEQUENCES, _LENGTH, _POSITIONS, _EXAMPLES = 4, 64, 32, 16


def repeat_server(model: Model, plan: Plan, outputs: Mapping[str, Table]) -> dict[str, Any]:
    """Return the entry `server` of `verify`: what the server is, and how far two runs of it are apart on a sample."""
    name = plan.largest_set
    items, info = plan.items[name], model.info
    found: dict[str, Any] = {"address": info.spec.source, "model": info.revision, "top_tokens": info.top_tokens}
    sample = items.take(sample_items(items, _SEQUENCES, _SEQUENCES))
    sequences = [ids for ids in plan.task.decoding_prompts(sample, _LENGTH) if len(ids) > 1]
    if info.top_tokens and sequences:
        firsts = [max(len(ids) - _POSITIONS, 1) for ids in sequences]
        # What a server runs together changes its rounding, so the second run is of one sequence at a time.
        alone = [model.top_tokens([ids], [first]) for ids, first in zip(sequences, firsts, strict=True)]
        second = TopTokens(*map(np.concatenate, zip(*alone, strict=True)))
        found["two_runs"] = _distance(model.top_tokens(sequences, firsts), second)
    if {"text", "logits"} & {*outputs[name].column_names}:
        indices = sample_items(items, _EXAMPLES, _EXAMPLES)
        indices = indices[items.buckets[indices] == items.buckets[indices[0]]]  # They run as one batch.
        first, again = outputs[name].take(to_column(indices)), run_batch(plan.task, model, items.take(indices))
        found["two_runs"] = {**found.get("two_runs", {}), **_changed_answers(first, again)}
    return {"server": found}


def _changed_answers(first: Table, again: Table) -> dict[str, int]:
    """Count the examples whose text, or else whose likeliest choice, is another in the second run."""
    old, new = (
        rows["text"].to_numpy() if "text" in rows.column_names else numeric_outputs(rows)[0].argmax(axis=1)
        for rows in (first, again)
    )
    return {"examples": len(first), "changed_answers": int((old != new).sum())}


def _distance(a: TopTokens, b: TopTokens) -> dict[str, Any]:
    """Return how far two runs are apart, by the tokens that both list."""
    same = (a.ids[:, :, None] == b.ids[:, None, :]) & (a.ids >= 0)[:, :, None]
    listed, of_b = same.any(axis=2), np.take_along_axis(b.log_probabilities, same.argmax(axis=2), axis=1)
    return {
        "positions": len(a.ids),
        "kl_divergence": float(lower_bounds(a.log_probabilities, of_b, listed).mean()),
        "top1_agreement": float((a.ids[:, 0] == b.ids[:, 0]).mean()),
        "largest_difference": float(np.abs(a.log_probabilities[listed] - of_b[listed]).max(initial=0)),
    }
