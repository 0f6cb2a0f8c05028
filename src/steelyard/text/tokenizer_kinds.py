"""What transformers' kinds of tokenizer can and cannot do."""

from __future__ import annotations

from typing import Any


def gives_offsets(tokenizer: Any) -> bool:
    """Return whether the tokenizer says which characters and which word each token comes from."""
    return bool(getattr(tokenizer, "is_fast", False))


def is_mistral_common(tokenizer: Any) -> bool:
    """Return whether this is Mistral's own tokenizer, which has no pairs of texts, segments or chat template."""
    return any(kind.__name__ == "MistralCommonBackend" for kind in type(tokenizer).__mro__)
