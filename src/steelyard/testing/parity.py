"""Parity as one line of a test."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from steelyard.errors import InputError, warn
from steelyard.parity import Result, check, check_function


def assert_parity(
    candidate: Any, reference: Callable[..., Any] | None = None, inputs: Any = None, **options: Any
) -> Result:
    """Raise AssertionError, with the measures and the worst elements, unless the verdict is a pass.

    Give tensors and the options of `steelyard.parity.check`, or two functions, their inputs and the options of
    `steelyard.parity.check_function`. A measure past its warning level becomes a Python warning.

    >>> import numpy as np
    >>> _ = assert_parity(lambda x: x * x, np.square, np.linspace(0, 1, 50, dtype=np.float16))
    """
    __tracebackhide__ = True
    if not callable(candidate) and reference is None and inputs is None:
        result = check(candidate, **options)
    elif reference is None or inputs is None:
        raise InputError(
            "call assert_parity(tensors, baseline=..., golden=...) or assert_parity(function, reference, inputs)"
        )
    else:
        result = check_function(candidate, reference, inputs, **options)
    if result.verdict != "pass":
        raise AssertionError(f"parity: {result}")
    for text in (*result.warnings, *(f"{each.name}: {text}" for each in result.tensors for text in each.warnings)):
        warn(text)
    return result
