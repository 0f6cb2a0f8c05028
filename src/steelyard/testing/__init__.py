"""Checks for users' own test suites."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steelyard.testing.metrics import check_metric
    from steelyard.testing.parity import assert_parity

__all__ = ["assert_parity", "check_metric"]
_HOMES = {"assert_parity": "parity", "check_metric": "metrics"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
