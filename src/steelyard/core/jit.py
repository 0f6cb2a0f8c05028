"""Compiled kernels: numba, cached on disk where that is possible."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function at its first call. It releases the GIL, and divides by zero as NumPy does.

    There is no fast-math: the compiler may not reorder floats, so a result never depends on vector width.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can be written
        return cast(Function, numba.njit(**options)(function))
    save = compiled._cache.save_overload

    def save_if_possible(*arguments: object) -> None:
        try:
            save(*arguments)
        except OSError:  # a full disk costs the next start a compilation, not this run its result
            compiled._cache.disable()

    compiled._cache.save_overload = save_if_possible
    return cast(Function, compiled)
