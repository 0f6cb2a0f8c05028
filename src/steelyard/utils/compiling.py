"""Compiling kernels with numba. Importing this module loads numba, so only `jit` does, and only when it must."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import extending, float64, uint64

from steelyard.utils import intrinsics

# Kernels divide by zero as NumPy does. There is no fast-math, so a result never depends on the width of vectors.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_lock = threading.Lock()
_njit: Any = numba.njit
_extending: Any = extending


def compile_for(
    function: Callable[..., Any], arguments: Sequence[Any], new_subroutines: list[Callable[..., Any]]
) -> Any:
    """Return the function compiled for arguments like these. A cache that cannot be used costs only a compilation.

    The `new_subroutines` are made known to numba first, and are taken off their list.
    """
    signature = tuple(map(numba.typeof, arguments))
    with _lock:
        while new_subroutines:
            _extending.register_jitable(**_OPTIONS)(new_subroutines.pop())
        with contextlib.suppress(Exception):  # the cache may be read-only or full, and a damaged one can raise anything
            cached = _njit(cache=True, **_OPTIONS)(function)
            cached.compile(signature)
            if cached.signatures == [signature]:
                return cached
            # Ranks that compiled for different dtypes at the same moment left the index pointing at each other's code.
            cached.recompile()  # this writes a new index
    return _njit(**_OPTIONS)(function)


def _high_product(_: Any, a: Any, b: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(arguments[0], wide), builder.zext(arguments[1], wide))
        return builder.trunc(builder.lshr(product, ir.Constant(wide, 64)), ir.IntType(64))

    return uint64(uint64, uint64), build


def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return float64(float64, float64, float64), build


def _implement(function: Callable[..., Any], definition: Callable[..., Any]) -> None:
    """Have kernels use an intrinsic wherever they call the Python function."""
    intrinsic = _extending.intrinsic(definition)
    _extending.overload(function)(lambda *types: lambda *types: intrinsic(*types))


_implement(intrinsics.high_product, _high_product)
_implement(intrinsics.multiply_add, _multiply_add)
