"""The library's messages, for someone at a command line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from steelyard.errors import InputError

_KEYWORD = re.compile(
    r"\b(target|preds|scores|probs|logits|values|tokens|bytes|ids|weight|query|cluster|positive|threshold|classes|"
    r"metrics|expect)=(?!\w)"
)
_SETTINGS = [
    (re.compile(r"(?<![(,])\bthreshold=(?=[-\d]|nan|inf)"), "--threshold "),
    (re.compile(r"\bmultilabel=True\b"), "--multilabel"),
    (re.compile(r"\bmultilabel=False\b"), "--no-multilabel"),
    (re.compile(r"\bmultilabel=(?!\w)"), "--multilabel or --no-multilabel"),
    (re.compile(r"\bclasses=\[\.\.\.\]"), "--classes"),
    (re.compile(r"\bpass ignore_index=-?\d+"), "write -100 there"),
    (re.compile(r'\bthe metric "([^"]+)"'), r"--metrics '\1'"),
]


def with_flags(message: object) -> str:
    """The message, with each keyword of the Python interface spelled as its option.

    >>> with_flags("threshold=2 must be a probability; pass scores=")
    '--threshold 2 must be a probability; pass --scores'
    """
    text = str(message)
    for pattern, flag in _SETTINGS:
        text = pattern.sub(flag, text)
    return _KEYWORD.sub(r"--\1", text)


@contextmanager
def spelling_flags() -> Iterator[None]:
    """Spell the keywords in an error of this block as options."""
    try:
        yield
    except InputError as error:
        raise InputError(with_flags(error)) from None
