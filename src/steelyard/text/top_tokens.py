"""How far a model is from the baseline when only its likeliest tokens can be seen, as a server's can.

The KL divergence is then a lower bound. The losses, and so the perplexity, are exact.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from steelyard.analysis.comparing.lower_bounds import lower_bounds
from steelyard.arrays import Array
from steelyard.errors import require
from steelyard.models.protocol import Arrays, Model, TopTokens
from steelyard.text.divergence import TokenValues
from steelyard.text.losses import Logits, ask_server, continued, logits_of, token_losses


def top_tokens_of(model: Model, arrays: Arrays, scored: Array) -> TopTokens:
    """Return a model's likeliest tokens at the `scored` positions.

    A model that has logits is cut down to as many tokens as its `info` says, so that it is measured as a server is.
    """
    if model.info.is_server:
        return ask_server(model, arrays, scored)
    logits = logits_of(model, arrays, scored)
    top = _likeliest(logits, model.info.top_tokens or 1)
    values = _log_probabilities(logits, np.column_stack([top, arrays["input_ids"][scored]]))
    return TopTokens(top, values[:, :-1], values[:, -1])


def top_tokens_after(model: Model, texts: Sequence[tuple[list[int], list[int]]]) -> list[TopTokens]:
    """Return the same for each pair of a prompt and the tokens that follow it. A server is asked for all at once."""
    if not model.info.is_server:
        return [top_tokens_of(model, *continued(*each)) for each in texts]
    sequences, firsts = [np.array(prompt + tokens) for prompt, tokens in texts], [len(prompt) for prompt, _ in texts]
    ends = np.cumsum([len(tokens) for _, tokens in texts])[:-1]
    parts = (np.split(column, ends) for column in model.top_tokens(sequences, firsts))
    return list(map(TopTokens._make, zip(*parts, strict=True)))


def _likeliest(logits: Logits, count: int) -> Array:
    """Return the ids of each position's likeliest tokens, in order."""
    torch = require("torch", "text")
    with torch.inference_mode():
        values = ids = torch.empty(0, dtype=torch.int64, device=logits.states.device)
        for first in range(0, logits.width, logits.step):
            block = logits.block(first, logits.step)
            own = block.topk(min(count, block.shape[1]))
            values, ids = torch.cat([values, own.values], dim=1), torch.cat([ids, own.indices + first], dim=1)
            values, kept = values.topk(min(count, values.shape[1]))
            ids = ids.gather(1, kept)
    likeliest: Array = ids.cpu().numpy()
    return likeliest


def _log_probabilities(logits: Logits, ids: Array) -> Array:
    """Return the log-probability of each id, with a row of them for each position. It is NaN outside the vocabulary."""
    rows = np.arange(len(ids)).repeat(ids.shape[1])
    return -token_losses(logits, ids.ravel(), rows).reshape(ids.shape)


def compare_top_tokens(a: Logits, b: TopTokens, targets: Array) -> TokenValues:
    """Return both models' losses, and a lower bound on their distance. `difference` is of log-probabilities."""
    ids = np.column_stack([b.ids, targets])
    p, q = _log_probabilities(a, ids), np.column_stack([b.log_probabilities, b.of_targets])
    listed = (ids >= 0) & (ids < a.width)
    listed[:, :-1] &= b.ids != targets[:, None]
    with np.errstate(invalid="ignore"):
        difference = np.abs(np.where(listed & (p != q), p - q, 0)).max(axis=1)
    return TokenValues(-p[:, -1], -q[:, -1], lower_bounds(p, q, listed), _likeliest(a, 1)[:, 0], ids[:, 0], difference)
