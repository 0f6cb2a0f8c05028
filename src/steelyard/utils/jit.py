"""Kernels: loops that numba compiles. numba itself is imported only when a kernel has to be compiled.

Loading numba takes about a second, and the first compilation on a machine several more. That is longer than a small job
takes, so a kernel that gives the same bits in plain Python runs that way until the process has had a fixed amount of
such work. The choice depends on nothing but the sizes of the inputs so far.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_STEPS_A_CALL = 10  # what a call costs in Python, however small its arrays are
_python_steps_left = 100_000  # a step takes about two microseconds
_new_subroutines: list[Callable[..., Any]] = []  # those that numba has not been told of yet


class _Kernel:
    """A function that is compiled at its first call with each kind of arguments, unless it runs as Python."""

    def __init__(self, function: Callable[..., Any], steps: Callable[..., int] | None = None) -> None:
        functools.update_wrapper(self, function)
        self._function, self._steps = function, steps
        self._compiled: dict[tuple[object, ...], Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        global _python_steps_left
        if self._steps is not None and _python_steps_left > 0:
            _python_steps_left -= _STEPS_A_CALL + self._steps(*arguments)
            if _python_steps_left > 0:
                return _interpret(self._function, arguments)
        kinds = tuple(map(_kind_of, arguments))
        if kinds not in self._compiled:
            from steelyard.utils.compiling import compile_for

            _python_steps_left = 0  # numba is loaded, so there is nothing left to save
            self._compiled[kinds] = compile_for(self._function, arguments, _new_subroutines)
        return self._compiled[kinds](*arguments)


def _kind_of(argument: object) -> object:
    """Return a key that differs wherever numba's type of the argument does, and is much quicker to find."""
    if isinstance(argument, np.ndarray):
        return argument.dtype, argument.ndim, argument.flags.num
    return tuple(map(_kind_of, argument)) if isinstance(argument, tuple) else type(argument)


def _interpret(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Run a kernel as Python. As when it is compiled, integers wrap around and it returns Python's numbers."""
    with np.errstate(all="ignore"):
        result = function(*arguments)
    return tuple(map(_as_python, result)) if isinstance(result, tuple) else _as_python(result)


def _as_python(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _longest(*arguments: object) -> int:
    return max(len(argument) for argument in arguments if isinstance(argument, np.ndarray))


def load_in_background() -> None:
    """Start loading numba on another thread, for a job that will need it and has other work to do first."""
    threading.Thread(target=_nothing).start()


def kernel(function: Function) -> Function:
    """Compile a function when Python first calls it. The functions that it calls in turn must be subroutines."""
    return cast(Function, _Kernel(function))


def interpretable_kernel(steps: Callable[..., int] = _longest) -> Callable[[Function], Function]:
    """Declare a kernel that gives the same bits as plain Python, so that small jobs need not compile it.

    It must widen a narrow number before computing with it, which numba does unasked and NumPy does not.

    Args:
        steps: estimates the work in Python from the kernel's arguments; by default, the length of the longest array.
    """

    def declare(function: Function) -> Function:
        return cast(Function, _Kernel(function, steps))

    return declare


def subroutine(function: Function) -> Function:
    """Let kernels call a function, which is then compiled as a part of them. Called from Python, it stays Python."""
    _new_subroutines.append(function)
    return function


@kernel
def _nothing() -> None:
    """Do nothing. numba loads most of itself only when it first runs a kernel."""
