"""The paired pass of the task `generate`: both models write, and both then read what the baseline wrote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.errors import require
from steelyard.models.protocol import Model, ModelInfo
from steelyard.record.columns import Table
from steelyard.runner.paired import HIDDEN, PairedPass, Tally, side_columns
from steelyard.runner.task import Items, Task, with_columns
from steelyard.text.divergence import compare_tokens
from steelyard.text.every_token import stored_logits
from steelyard.text.losses import Logits, continued, logits_of
from steelyard.text.top_tokens import compare_top_tokens, top_tokens_after


@dataclass(frozen=True)
class GeneratedTokens(PairedPass):
    """Compares two models at every token of the baseline's text, so also past the point where their own texts part."""

    task: Task

    def predict(self, baseline: Model, candidate: Model, items: Table) -> Table:
        """Return each prompt's two generations, and the columns that `ExampleTally` takes."""
        has_run = HIDDEN in items.column_names
        old = pa.Table.from_struct_array(items[HIDDEN]) if has_run else self.task.predict(baseline, items)
        new, texts, values = self.task.predict(candidate, items), _texts(items, old), []
        written = side_columns(old, new)
        if candidate.info.top_tokens == 0:  # It is a server that gives only texts.
            nothing = pa.array([[]] * len(new), pa.large_list(pa.float64()))
            return pa.table({**written, "kl": nothing, "agreeing": [0] * len(new), "difference": [0.0] * len(new)})
        tops = top_tokens_after(candidate, texts) if candidate.info.top_tokens else None
        for row, (prompt, tokens) in enumerate(texts):
            a = stored_logits(baseline, old.slice(row, 1)) if has_run else _logits(baseline, prompt, tokens)
            if tops is None:
                b = _logits(candidate, prompt, tokens)
                values.append(compare_tokens(a, b, np.array(tokens), len(baseline.info.processor)))
            else:
                values.append(compare_top_tokens(a, tops[row], np.array(tokens)))
        return pa.table(
            {
                **written,
                "kl": pa.array([each.kl for each in values], pa.large_list(pa.float64())),
                "agreeing": [int((each.top_a == each.top_b).sum()) for each in values],
                "difference": [float(each.difference.max()) for each in values],
            }
        )

    def hidden_states(self, baseline: Model, items: Table) -> Table:
        """Return, in one column, each prompt's generation and the bytes of the states that predict its tokens."""
        written, byte = self.task.predict(baseline, items), require("torch", "text").uint8
        states = (_logits(baseline, *each).states.cpu().view(byte).numpy() for each in _texts(items, written))
        stored = pa.array([each.tobytes() for each in states], pa.large_binary())
        return pa.table({HIDDEN: with_columns(written, **{HIDDEN: stored}).to_struct_array()})

    def tally(self, sets: Sequence[Items], baseline: ModelInfo, candidate: ModelInfo) -> Tally:
        from steelyard.runner.example_tally import ExampleTally  # Workers load no scoring code.

        return ExampleTally(sets, lower_bound=bool(candidate.top_tokens))


def _texts(items: Table, written: Table) -> list[tuple[Any, Any]]:
    return list(zip(items["prompt"].to_pylist(), written["tokens"].to_pylist(), strict=True))


def _logits(model: Model, prompt: list[int], tokens: list[int]) -> Logits:
    """Return the logits with which a model predicts these tokens after a prompt."""
    if model.info.is_seq2seq:
        torch = require("torch", "text")
        logits = torch.tensor(model.read(np.array(prompt), tokens))
        return Logits(model.info.spec, logits, rows=(torch.arange(len(tokens)),))
    return logits_of(model, *continued(prompt, tokens))
