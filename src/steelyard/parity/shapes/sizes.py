"""The sizes that a user allows, and those of them at which kernels tend to break."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from steelyard.errors import InputError

_PRIMES = (11, 19, 37, 53, 83, 151, 211, 331, 613, 1009, 2503, 5003, 10_007, 50_021)


def allowed_sizes(sizes: Any) -> dict[str, Sequence[int]]:
    """Return the values that each size may have, in rising order.

    >>> allowed_sizes({"m": (1, 64), "k": range(8, 33, 8), "d": [128, 64], "heads": 4})
    {'m': range(1, 65), 'k': range(8, 33, 8), 'd': [64, 128], 'heads': [4]}
    """
    if not isinstance(sizes, Mapping) or not sizes:
        raise InputError('sizes= takes the range of each size by name, as in sizes={"m": (1, 256), "k": [64, 128]}')
    return {name: _allowed(name, given) for name, given in sizes.items()}


def _allowed(name: str, given: Any) -> Sequence[int]:
    values: Sequence[int] = []
    listed = given if isinstance(given, list | tuple) else [given]
    if isinstance(given, range):
        values = given if given.step > 0 else given[::-1]
    elif all(isinstance(each, Integral) for each in listed):
        if not isinstance(given, tuple):
            values = sorted(set(map(int, listed)))
        elif len(given) == 2:
            values = range(given[0], given[1] + 1)
    if not values or values[0] < 0:
        raise InputError(
            f"the size {name!r} is {given!r}; give its least and greatest value as in (1, 256), a range such as "
            "range(8, 257, 8), a list of values, or one whole number"
        )
    return values


def notable_sizes(allowed: Sequence[int]) -> list[int]:
    """Return the ends, some primes, and the values at and on both sides of each power of two and of 3 times one.

    >>> notable_sizes(range(8, 161, 8))
    [8, 16, 24, 32, 40, 48, 56, 64, 72, 88, 96, 104, 120, 128, 136, 152, 160]
    """
    if not isinstance(allowed, range):
        return list(allowed)
    places = {0, 1, len(allowed) - 2, len(allowed) - 1, *(bisect.bisect_left(allowed, prime) for prime in _PRIMES)}
    for power, factor in itertools.product(range(allowed[-1].bit_length()), (1, 3)):
        tile = factor << power
        places.update(range(bisect.bisect_left(allowed, tile) - 1, bisect.bisect_right(allowed, tile) + 1))
    return [allowed[place] for place in sorted(places) if 0 <= place < len(allowed)]


def shapes_to_try(allowed: Mapping[str, Sequence[int]], tries: int) -> list[tuple[int, ...]]:
    """Return up to `tries` combinations of sizes, smallest first. They are the same on every run.

    If there are more, they are the corners of the ranges, and then each size's notable values in changing company.
    """
    if math.prod(map(len, allowed.values())) <= tries:
        return sorted(itertools.product(*allowed.values()), key=math.prod)
    least, greatest = (tuple(values[end] for values in allowed.values()) for end in (0, -1))
    corners = [least, greatest]
    for axis in range(len(least)):
        corners.append((*greatest[:axis], least[axis], *greatest[axis + 1 :]))
    random = np.random.default_rng(0)

    def shuffled_rounds(values: Sequence[int]) -> list[int]:
        notable = notable_sizes(values)
        return [int(size) for _ in range(tries // len(notable) + 1) for size in random.permutation(notable)]

    mixed = zip(*map(shuffled_rounds, allowed.values()), strict=False)
    return sorted(list(dict.fromkeys([*corners, *mixed]))[:tries], key=math.prod)
