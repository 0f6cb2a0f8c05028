"""Compiling with numba, cached on disk where that is possible."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba import extending

intrinsic: Any = extending.intrinsic


def _tune(cache: Any) -> None:
    """Make a kernel's cache quick to load, and unable to fail a run.

    numba has no public way to do either. Where a part that this leans on is missing or has changed, the kernel is
    loaded in numba's own way, or else compiled, so the worst outcome is a slower start.
    """
    load, save = (getattr(cache, name, None) for name in ("load_overload", "save_overload"))
    if load is None or save is None:
        return

    def load_without_the_compiler(signature: Any, context: object) -> object:
        """numba first imports all that it could compile: half a second that a hit need not spend."""
        importlib.import_module("numba.core.runtime").rtsys.initialize(context)
        found = cache._load_overload(signature, context)
        # Ranks that compile for different dtypes at the same moment can leave the index pointing at each other's file.
        return found if found is not None and tuple(found.signature.args) == tuple(signature) else None

    def load_if_possible(*arguments: Any, **options: Any) -> object:
        for loader in (load_without_the_compiler, load):
            with suppress(Exception):  # a damaged file can raise anything
                return loader(*arguments, **options)
        return None

    def save_if_possible(*arguments: Any, **options: Any) -> None:
        with suppress(Exception):  # a full disk, or a damaged index
            save(*arguments, **options)

    with suppress(AttributeError):
        cache.save_overload, cache.load_overload = save_if_possible, load_if_possible


def compiled(function: Callable[..., Any]) -> Any:
    """The function, compiled at its first call. It releases the GIL, and divides by zero as NumPy does.

    There is no fast-math: the compiler may not reorder floats, so a result never depends on vector width.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can be written
        return numba.njit(**options)(function)
    _tune(getattr(dispatcher, "_cache", None))
    return dispatcher
