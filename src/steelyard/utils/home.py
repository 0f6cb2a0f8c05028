"""Home folders, which name their owners, are written as `~` in the pages and reports that people share."""

from __future__ import annotations

import os
import re
from typing import Any

_NO_NAME_BEFORE, _NO_NAME_AFTER = r"(?<![\w.~-])", r"(?![\w-]|\.\w)"
# A path down to the folder below `home` or `Users`, where systems keep their users' homes.
_USUAL_HOME = re.compile(
    rf"{_NO_NAME_BEFORE}(?:\.\.|[A-Za-z]:)?(?:[/\\][\w.@-]+){{0,16}}?[/\\](?:home|Users)[/\\][\w@-]+(?:\.[\w@-]+)*"
)


def without_home(value: Any) -> Any:
    """Return text, or nested JSON values, with `~` in place of each home folder.

    That is this user's home wherever it lies, and any other user's on this machine. Text that only looks like one,
    such as a web page's path `/home/index`, names no folder here and stays as it is.
    """
    home = os.path.expanduser("~")  # noqa: PTH111 (Path.home raises for a user who has none)
    spellings = {path.rstrip(os.sep) for path in (home, os.path.realpath(home))} - {"", "~"}
    longest_first = sorted(spellings, key=len, reverse=True)
    own = [re.compile(_NO_NAME_BEFORE + re.escape(path) + _NO_NAME_AFTER) for path in longest_first]
    return _replace(value, own)


def _replace(value: Any, own: list[re.Pattern[str]]) -> Any:
    if isinstance(value, str) and os.sep in value:
        for pattern in own:
            value = pattern.sub("~", value)
        return _USUAL_HOME.sub(lambda found: "~" if os.path.isdir(found[0]) else found[0], value)  # noqa: PTH112
    if isinstance(value, list | tuple):
        return [_replace(item, own) for item in value]
    if isinstance(value, dict):
        replaced = {}
        for key, item in value.items():
            name = _replace(key, own)
            while name != key and (name in replaced or name in value):  # the same path in two users' homes
                name = f"~{name}"
            replaced[name] = _replace(item, own)
        return replaced
    return value
