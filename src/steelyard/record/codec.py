"""Exact values as JSON, for a record's metadata and for reports on the wire. Decoding runs no code."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from steelyard.record.rows import Largest


def _pack(value: Any) -> Any:
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _pack(item) for key, item in value.items()}
        return {"$pairs": [[_pack(key), _pack(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"$tuple": [_pack(item) for item in value]}
    if isinstance(value, list):
        return [_pack(item) for item in value]
    if isinstance(value, Fraction):
        return {"$fraction": [hex(value.numerator), hex(value.denominator)]}
    if isinstance(value, Largest):
        return {"$largest": float(value)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"$array": [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]}
    return value.tolist() if hasattr(value, "tolist") else value


_UNPACK: dict[str, Any] = {
    "$pairs": dict,
    "$tuple": tuple,
    "$fraction": lambda parts: Fraction(int(parts[0], 16), int(parts[1], 16)),
    "$largest": Largest,
    "$array": lambda parts: np.frombuffer(base64.b64decode(parts[2]), parts[0]).reshape(parts[1]).copy(),
}


def _unpack(pairs: dict[str, Any]) -> Any:
    tag = next(iter(pairs), "")
    return _UNPACK[tag](pairs[tag]) if tag in _UNPACK else pairs


def encode(value: Any, *, strict: bool = False) -> bytes:
    """Return the value as JSON that keeps fractions, tuples, arrays, NaN, and keys that are not text.

    Anything else becomes its text, or is a TypeError if `strict`.
    """
    return json.dumps(_pack(value), default=None if strict else str).encode()


def decode(data: bytes) -> Any:
    """Return the value that `encode` was given."""
    return json.loads(data, object_hook=_unpack)
