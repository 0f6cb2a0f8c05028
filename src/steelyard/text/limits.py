"""How many tokens a model can take, and whether they may be padded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from steelyard.errors import require
from steelyard.models.protocol import ModelInfo
from steelyard.text.heads import fixed_length, text_config

# Tokenizers that know no limit state 10^30 or thereabouts.
_NO_LIMIT = 10**8
_POSITION_TABLES = ("position_embeddings", "wpe", "embed_positions", "positions_embed")
# These mix neighbouring positions by convolution, pooling or a Fourier transform, which no attention mask reaches.
_CHANGED_BY_PADDING = frozenset({"canine", "convbert", "fnet", "funnel", "mobilebert", "nystromformer", "yoso"})


@dataclass(frozen=True)
class PositionLimit:
    """How many tokens a model was built for. The limit is `hard` if the model cannot run at all past it."""

    count: int
    hard: bool


def positions_of(info: ModelInfo) -> PositionLimit | None:
    """Return how many tokens a loaded model can take; None if it does not say."""
    if length := fixed_length(info):
        return PositionLimit(length, hard=True)
    return positions(info.config if info.module is None else info.module)


def positions(model: Any) -> PositionLimit | None:
    """Return how many tokens a module or a configuration can take; None if it does not say.

    RoBERTa and its kin number positions from after the padding id, so a table of 514 holds 512 tokens.
    """
    config = getattr(model, "config", model)
    count = getattr(config, "max_position_embeddings", None)
    if not isinstance(count, int) or count <= 0:
        return None
    if not hasattr(model, "named_modules"):
        try:
            with require("torch", "text").device("meta"):
                model = require("transformers", "text").AutoModel.from_config(config, trust_remote_code=False)
        except ValueError:  # an architecture that transformers does not hold
            return PositionLimit(count, hard=False)
    for name, module in model.named_modules():
        if name.rpartition(".")[2] in _POSITION_TABLES and hasattr(module, "num_embeddings"):
            first = 0 if module.padding_idx is None else module.padding_idx + 1
            return PositionLimit(min(count, module.num_embeddings - first), hard=True)
    return PositionLimit(count, hard=False)


def default_length(tokenizer: Any, known: PositionLimit | None) -> int | None:
    """Return the lower of the tokenizer's limit and the model's; None if neither has one."""
    limits = [int(tokenizer.model_max_length), _NO_LIMIT if known is None else known.count]
    return min(limits) if min(limits) < _NO_LIMIT else None


def pads_safely(info: ModelInfo) -> bool:
    """Return whether padding on the right is sure to be ignored. A decoder finds its last token by the padding id."""
    tokenizer, config = info.processor, info.config
    return bool(
        config is not None
        and (info.input_shapes is None or "attention_mask" in info.input_shapes)
        and tokenizer.padding_side == "right"
        and tokenizer.pad_token_id is not None
        and getattr(text_config(config), "pad_token_id", None) == tokenizer.pad_token_id
        and config.model_type not in _CHANGED_BY_PADDING
    )
