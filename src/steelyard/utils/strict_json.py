"""JSON that every parser accepts: NaN and the infinities become null."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any


def _name_of(key: Any, keys: Mapping[Any, Any]) -> str:
    """Return a key as text. One that would pass for another, as None beside "None", is put in angle brackets."""
    name = str(key)
    while not isinstance(key, str) and name in keys:
        name = f"<{name}>"
    return name


def jsonable(value: Any) -> Any:
    """Return the value as plain dicts, lists, text, finite numbers and None."""
    if isinstance(value, Mapping):
        return {_name_of(key, value): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if hasattr(value, "tolist"):
        return jsonable(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def dumps(value: Any) -> str:
    """Return strict JSON text, in ASCII, so that it holds no terminal escapes and suits any encoding."""
    return json.dumps(jsonable(value), allow_nan=False, indent=2)
