"""Users' text, made safe to show."""

from __future__ import annotations

import re

# Control characters but the line break, and the marks that reorder the text around them.
_ACTIVE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: object) -> str:
    r"""Return the text with everything that a terminal would act on written as an escape.

    >>> print(escape_controls("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return _ACTIVE.sub(lambda match: match.group().encode("unicode_escape").decode(), str(text))
