"""Wrapping one trainer's methods, since a callback sees neither the outputs nor the name of a set."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any


def wrap_methods(trainer: Any, owner: Any, *names: str) -> None:
    """Send the calls of these methods to the owner's methods of the same names, which take the original first."""
    for name in names:
        original = getattr(trainer, name)
        setattr(trainer, name, functools.wraps(original)(functools.partial(getattr(owner, name), original)))


@contextlib.contextmanager
def overriding(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give an attribute another value within this block."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
