"""Parity as one line of a test."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from steelyard.errors import InputError, warn
from steelyard.parity import Result, check, check_function
from steelyard.testing.shapes import assert_for_sizes


def assert_parity(
    candidate: Any, reference: Callable[..., Any] | None = None, inputs: Any = None, **options: Any
) -> Result:
    """Raise AssertionError, with the measures and the worst elements, unless the verdict is a pass.

    Give tensors and the options of `steelyard.parity.check`, or two functions, their inputs and the options of
    `steelyard.parity.check_function`. A measure past its warning level becomes a Python warning.

    With `sizes`, such as `{"m": (1, 256), "k": range(8, 513, 8)}`, `inputs` is a function of those sizes. Up to `tries`
    shapes are tried, and the candidate also gets their values in other `layouts` in memory. The error gives the
    smallest shape at which it fails or raises, and the call that reproduces that.

    >>> import numpy as np
    >>> _ = assert_parity(lambda x: x * x, np.square, np.linspace(0, 1, 50, dtype=np.float16))
    >>> _ = assert_parity(lambda x: x * x, np.square, lambda n: np.random.rand(n), sizes={"n": (64, 66)})
    """
    __tracebackhide__ = True
    if not callable(candidate) and reference is None and inputs is None and "sizes" not in options:
        result = check(candidate, **options)
    elif reference is None or inputs is None:
        raise InputError(
            "call assert_parity(tensors, baseline=..., golden=...) or assert_parity(function, reference, inputs)"
        )
    elif "sizes" in options:
        functions = {"candidate": candidate, "reference": reference, "inputs": inputs}
        result = assert_for_sizes(functions, options, caller=inspect.getframeinfo(sys._getframe(1), 0))
    elif unused := sorted(options.keys() & {"layouts", "tries"}):
        raise InputError(f'{unused[0]}= belongs to the search for a failing shape; also give sizes={{"n": (1, 256)}}')
    else:
        result = check_function(candidate, reference, inputs, **options)
    if result.verdict != "pass":
        raise AssertionError(f"parity: {result}")
    first_names = {text: each.name for each in reversed(result.tensors) for text in each.warnings}
    for text in (*result.warnings, *(f"{name}: {text}" for text, name in reversed(first_names.items()))):
        warn(text)
    return result
