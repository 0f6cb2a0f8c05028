"""The library's messages, for someone at a command line."""

from __future__ import annotations

import re

_KEYWORD = re.compile(
    r"\b(target|preds|scores|probs|logits|values|tokens|bytes|ids|weight|query|cluster|positive|threshold|classes|"
    r"metrics|expect)=(?!\w)"
)
_SETTING = re.compile(r"\b(threshold)=(?=[-\d]|nan|inf)")


def with_flags(message: object) -> str:
    """The message, with each keyword of the Python interface spelled as its option.

    >>> with_flags("threshold=2 must be a probability; pass scores=")
    '--threshold 2 must be a probability; pass --scores'
    """
    return _KEYWORD.sub(r"--\1", _SETTING.sub(r"--\1 ", str(message)))
