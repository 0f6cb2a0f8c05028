"""Which spellings are one class, and which labels mean yes or no. `score` and `eval` share these rules."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from steelyard.files.labels import is_numeral, label_key

NO_AND_YES = [
    *[("false", "true"), ("no", "yes"), ("negative", "positive"), ("neg", "pos"), ("F", "T"), ("N", "Y")],
    *[("falsch", "wahr"), ("faux", "vrai"), ("onwaar", "waar")],  # a spreadsheet writes these in its language
    *[("falso", true) for true in ("verdadero", "vero", "verdadeiro")],
]
TRUTH = {word: str(truth) for pair in NO_AND_YES for truth, word in enumerate(pair)}
_SHOWN = 12
_SEPARATORS = re.compile(r"(?<=.)[\s_-]+")
_WHOLE_NUMBER = re.compile(r"(?i:label_)?[-+]?(?:0|[1-9]\d*)(?:\.0*)?")

Key = Callable[[str], str]


@functools.lru_cache(1 << 16)  # every label is compared with every name
def class_key(label: str) -> str:
    """Return what the spellings of one class have in common.

    This is the `label_key`, with any separator as an underscore, and `LABEL_1` as the number that it stands for.

    >>> [class_key(label) for label in ("Not entailment", "LABEL_1", "1.0")]
    ['not_entailment', '1', '1']
    """
    return re.sub(r"^label_(?=\d+$)", "", _SEPARATORS.sub("_", label_key(label)))


def listed(labels: Iterable[str]) -> str:
    """Return the first few labels, for a message."""
    names = [repr(label[:40]) for label in labels]
    return ", ".join(names) if len(names) <= _SHOWN else f"{', '.join(names[:_SHOWN])} and {len(names) - _SHOWN:,} more"


def positive_place(names: Sequence[str]) -> int | None:
    """Return the place of the class that means yes, if there are two and the other means no."""
    meanings = [TRUTH.get(class_key(name), class_key(name)) for name in names]
    return meanings.index("1") if sorted(meanings) in (["0", "1"], ["-1", "1"]) else None


def spelled_several_ways(names: Iterable[str]) -> dict[str, set[str]]:
    """Return the spellings of each class key that has several."""
    spellings = defaultdict(set)
    for name in names:
        spellings[class_key(name)].add(name)
    return {key: own for key, own in spellings.items() if len(own) > 1}


def may_be_distinct(key: str, spellings: Iterable[str]) -> bool:
    """Return whether spellings with one key could be different classes, as the codes `01` and `001` could.

    `1` and `1.0` could not, and nor could `Yes` and `yes`.
    """
    if not is_numeral(key):
        return key not in TRUTH
    numbers = {spelling.replace(",", ".").removeprefix("+") for spelling in spellings}
    return len(numbers) > 1 and not all(map(_WHOLE_NUMBER.fullmatch, numbers))


def as_typed_where(apart: Collection[str], key: Key) -> Key:
    """Return a function like `key` that compares the spellings of the classes in `apart` as they are typed."""
    if not apart:
        return key
    return lambda name: f"={name}" if class_key(name) in apart else key(name)
