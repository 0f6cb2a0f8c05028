"""Compiled kernels: numba, cached on disk where that is possible."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


def _tune(cache: Any) -> None:
    """Two changes to numba's cache, made only while it has the parts that they lean on."""
    if not all(hasattr(cache, part) for part in ("save_overload", "_load_overload", "disable")):
        return
    save = cache.save_overload

    def save_if_possible(*arguments: object) -> None:
        try:
            save(*arguments)
        except OSError:  # a full disk costs the next start a compilation, not this run its result
            cache.disable()

    def load_without_the_compiler(signature: Any, context: object) -> object:
        """numba first imports all that it could compile: half a second that a hit need not spend."""
        rtsys.initialize(context)
        try:
            found = cache._load_overload(signature, context)
        except OSError:
            return None
        # Ranks that compile for different dtypes at the same moment can leave the index pointing at each other's file.
        return found if found is not None and tuple(found.signature.args) == tuple(signature) else None

    cache.save_overload, cache.load_overload = save_if_possible, load_without_the_compiler


def kernel(function: Function) -> Function:
    """Compile a function at its first call. It releases the GIL, and divides by zero as NumPy does.

    There is no fast-math: the compiler may not reorder floats, so a result never depends on vector width.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can be written
        compiled = numba.njit(**options)(function)
    else:
        _tune(getattr(compiled, "_cache", None))
    return cast(Function, compiled)
