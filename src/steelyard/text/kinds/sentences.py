"""What classification and regression share: one sequence an example, truncated to the limit."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from steelyard.arrays.frameworks import Array
from steelyard.models.base import Model
from steelyard.runner.settings import Settings
from steelyard.text.kinds.base import Encoding, Examples, Piece, Sheet, check_lengths, length_limit
from steelyard.text.tokens import tokenize


def output_rows(table: Any) -> Array:
    """One for each example."""
    return np.ones(len(table), np.int64)


def encode(examples: Examples, table: Any, model: Model, settings: Settings, details: Mapping[str, Any]) -> Encoding:
    """The set's texts or pairs as sequences. `table` is its table with the targets as they are scored."""
    sides = {role: table[role].to_pylist() for role in ("text", "text_pair") if role in table.column_names}
    limit = length_limit(model, settings)
    tokens = tokenize(model.tokenizer, sides["text"], sides.get("text_pair"), limit)
    check_lengths(model, tokens.lengths, examples.where)
    # A tokenizer that does not offer segment ids belongs to a model that was trained without them.
    segmented = "token_type_ids" in model.tokenizer.model_input_names

    def piece(index: int) -> Piece:
        span = tokens.span(index)
        return Piece(tokens.ids[span], tokens.segments[span] if segmented else None)

    details = {**details, "max_length": limit, "truncated": tokens.truncated, "lengths": tokens.statistics}
    warnings = [*examples.warnings, *filter(None, [tokens.warning])]
    for role, texts in sides.items():
        if empty := [row for row, text in enumerate(texts) if not text.strip()]:
            warnings.append(
                f"column {examples.columns[role]!r} is empty in {len(empty)} of {len(texts)} examples, which are "
                f"scored all the same; the first is example {empty[0]}"
            )
    sheet = Sheet(table, {"columns": examples.columns, **details}, warnings, len(tokens))
    sha256 = hashlib.sha256(tokens.ids.data).hexdigest()
    return Encoding(sheet, tokens.lengths, piece, sha256, int(tokens.ids.max()))
