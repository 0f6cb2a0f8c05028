"""What can be told about a model by looking at it: its length limit, and whether it may be padded."""

from __future__ import annotations

from typing import Any

from steelyard.errors import require
from steelyard.models.base import Positions

# Tokenizers that know no limit state 10^30 or thereabouts.
_NO_LIMIT = 10**8
_POSITION_TABLES = ("position_embeddings", "wpe", "embed_positions", "positions_embed")
# These mix neighbouring positions by convolution, pooling or a Fourier transform, which no attention mask reaches.
_FEELS_PADDING = frozenset({"canine", "convbert", "fnet", "funnel", "mobilebert", "nystromformer", "yoso"})


def positions(model: Any) -> Positions | None:
    """How many tokens a module or a configuration can take; None if it does not say.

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
            return Positions(count, hard=False)
    for name, module in model.named_modules():
        if name.rpartition(".")[2] in _POSITION_TABLES and hasattr(module, "num_embeddings"):
            first = 0 if module.padding_idx is None else module.padding_idx + 1
            return Positions(min(count, module.num_embeddings - first), hard=True)
    return Positions(count, hard=False)


def default_length(tokenizer: Any, known: Positions | None) -> int | None:
    """The lower of the tokenizer's limit and the model's; None if neither has one."""
    limits = [int(tokenizer.model_max_length), _NO_LIMIT if known is None else known.count]
    return min(limits) if min(limits) < _NO_LIMIT else None


def pads_safely(config: Any, tokenizer: Any) -> bool:
    """Whether padding on the right is sure to be ignored. A decoder finds its last token by the padding id."""
    return bool(
        tokenizer.padding_side == "right"
        and tokenizer.pad_token_id is not None
        and getattr(config, "pad_token_id", None) == tokenizer.pad_token_id
        and config.model_type not in _FEELS_PADDING
    )


def is_multilabel(config: Any) -> bool:
    """Whether a transformers configuration, if there is one, says that an example may have several labels."""
    return getattr(config, "problem_type", None) == "multi_label_classification"


def label_names(config: Any) -> tuple[str, ...]:
    """The name of each output, from a transformers configuration."""
    return tuple(str(config.id2label.get(index, f"LABEL_{index}")) for index in range(config.num_labels))
