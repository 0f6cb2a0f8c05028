"""What `verify` checks of a candidate before it runs, and what it says of how that differs from the baseline."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, cast

import numpy as np

from steelyard.arrays.frameworks import to_numpy, widen
from steelyard.errors import InputError, require
from steelyard.models import machine, weights
from steelyard.models.base import Model
from steelyard.runner.plan import Plan
from steelyard.text.labels import find_name

_PER_TOKEN = ("perplexity", "cross_entropy")


def refuse_idle_variant(baseline: Model, dtype: str) -> None:
    """Refuse a narrower dtype that the baseline has already. float32 against itself is a control, and may run."""
    if dtype == baseline.dtype and dtype != "float32":
        raise InputError(
            f"--candidate {dtype} changes nothing, since the baseline runs in {dtype} too; "
            "give a float32 baseline, as with --dtype float32"
        )


def snapshot(model: Model) -> tuple[Any, ...]:
    """Return what other code could change about a torch model: its weights, its layers' code, and so its answers."""
    torch = require("torch", "text")
    ids = np.array(model.tokenizer(["a a a"])["input_ids"])
    # With the same random numbers, a model that draws some still answers alike.
    with torch.random.fork_rng(devices=[]), machine.threads(model.spec.threads):
        torch.default_generator.manual_seed(0)
        logits = model.forward({"input_ids": ids, "attention_mask": np.ones_like(ids)}, 0)
    code = [(type(layer).forward, vars(layer).get("forward")) for layer in model.module.modules()]
    return weights.hash_of(model.module), code, widen(to_numpy(logits)).tobytes()


def refuse_spoiled_baseline(baseline: Model, candidate: Model, before: tuple[Any, ...]) -> None:
    """Refuse a candidate whose making changed the baseline, since both would then run the change."""
    same_module = candidate.module is baseline.module and candidate.spec.source != baseline.spec.source
    if same_module or snapshot(baseline) != before:
        raise InputError(
            f"{candidate.spec.source} returns or changes the baseline's own module, or patches code that it runs, so "
            "the model would be compared with itself; change only a copy, or run `steelyard eval --out` on each and "
            "then `steelyard compare`"
        )


def refuse_other_tokens(a: Plan, b: Plan, judged: Collection[str]) -> None:
    """Refuse to judge a loss per token where two tokenizers cut the text differently, as small tokens cost less."""
    per_token = [name for name in judged if name in _PER_TOKEN]
    if a.task.kind != "lm" or not per_token:
        return
    for name, sheet in a.sheets.items():
        if sheet.table["tokens"] != b.sheets[name].table["tokens"]:
            raise InputError(
                f"{name}: the two models cut the text into different tokens, so their {per_token[0]} is not "
                "comparable; judge them with --metrics bits_per_byte, and a --margin in its units"
            )


def label_order(baseline: Model, candidate: Model) -> list[int] | None:
    """Return the candidate's output for each of the baseline's labels, or None unless both have the same labels."""
    places = [find_name(label, candidate.labels) for label in baseline.labels]
    matched = len(places) == len(candidate.labels) > 1 and set(places) == set(range(len(places)))
    return cast("list[int]", places) if matched else None


def describe(baseline: Model, candidate: Model) -> dict[str, Any]:
    """Return what each model ran in, how much of the baseline the candidate changed, and how much is quantised."""
    both_torch = baseline.module is not None and candidate.module is not None
    changed = weights.changed_share(baseline.module, candidate.module) if both_torch else None
    dtypes = {"a": baseline.dtype, "b": candidate.dtype}
    return {"dtypes": dtypes, "quantised_share": candidate.quantised_share, "changed_share": changed}
