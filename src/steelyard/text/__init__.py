"""Evaluating text models: GLUE, classification, regression, tagging and perplexity.

Names load at first use, so that a worker imports only what it needs.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steelyard.text.encoding import Encoded as Encoded
    from steelyard.text.encoding import encode as encode
    from steelyard.text.runner import evaluate as evaluate
    from steelyard.text.scoring import task_metrics as task_metrics
    from steelyard.text.verification import verify as verify

_HOMES = {
    "Encoded": "encoding",
    "encode": "encoding",
    "evaluate": "runner",
    "task_metrics": "scoring",
    "verify": "verification",
}
__all__ = ["Encoded", "encode", "evaluate", "task_metrics", "verify"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
