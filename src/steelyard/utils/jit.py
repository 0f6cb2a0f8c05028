"""Kernels: loops that numba compiles, and that load it only when they are first called.

Loading numba takes half a second, and the first compilation several. That is longer than a small job takes, so exact
kernels, which give the same bits either way, start out as the plain Python that they are written in.
"""

from __future__ import annotations

import functools
import threading
import time
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_SMALL = 4096  # the longest array that is worked through in Python
_lock = threading.RLock()
_PATIENCE = 0.15
_python_seconds = _PATIENCE  # what a process may still spend in kernels that are not compiled


class _Kernel:
    def __init__(self, function: Any, *, exact: bool = False, machine_code: Any = None) -> None:
        functools.update_wrapper(self, function)
        self.function, self.exact, self.machine_code = function, exact, machine_code
        self._compiled: Any = None

    def __call__(self, *arguments: Any) -> Any:
        global _python_seconds
        if self.exact and _python_seconds > 0 and all(map(_is_small, arguments)):
            start = time.perf_counter()
            with np.errstate(all="ignore"):  # integers wrap, as they do when compiled
                result = self.form(compiled=False)(*arguments)
            _python_seconds -= time.perf_counter() - start
            return tuple(map(_unboxed, result)) if isinstance(result, tuple) else _unboxed(result)
        if self._compiled is None:
            self._compiled = self.form(compiled=True)
            _python_seconds -= _PATIENCE  # numba is loaded, so there is nothing left to save
        return self._compiled(*arguments)

    def form(self, *, compiled: bool) -> Any:
        """The function in one of its two forms. It sees a copy of its module in which every kernel has that form."""
        module, key = self.function.__globals__, f"__kernels_{compiled}__"
        with _lock:
            if key not in module:
                names = dict(module)
                for name, value in list(names.items()):
                    if isinstance(value, _Kernel):
                        own = value.function.__globals__ is module
                        names[name] = value._build(names, compiled) if own else value.form(compiled=compiled)
                module[key] = names
        return module[key][self.function.__name__]

    def _build(self, names: dict[str, Any], compiled: bool) -> Any:
        twin = types.FunctionType(self.function.__code__, names, argdefs=self.function.__defaults__)
        if not compiled:
            return twin
        from steelyard.utils import compiling

        return compiling.intrinsic(self.machine_code) if self.machine_code else compiling.compiled(twin)


def _is_small(argument: object) -> bool:
    return not isinstance(argument, np.ndarray) or len(argument) <= _SMALL


def _unboxed(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def kernel(function: Function) -> Function:
    """Compile a module's function at its first call. It must call other kernels by a bare name, not `module.name`."""
    return cast(Function, _Kernel(function))


def exact_kernel(function: Function) -> Function:
    """As `kernel`, for a function that rounds nothing and calls only its like: small jobs run it as it is.

    Widen a narrow integer before computing with it, which numba would do unasked, and NumPy does not.
    """
    return cast(Function, _Kernel(function, exact=True))


def operation(machine_code: Callable[..., Any]) -> Callable[[Any], Callable[..., Any]]:
    """For use inside kernels: a function that is compiled as this numba intrinsic, whatever its own body."""
    return lambda function: _Kernel(function, machine_code=machine_code)
