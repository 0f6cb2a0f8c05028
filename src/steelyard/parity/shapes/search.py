"""Trying shapes from the smallest up, and shrinking the first that fails."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from steelyard.errors import InputError, suggest
from steelyard.parity.functions import FunctionCheck, seed_numbers
from steelyard.parity.shapes.layouts import GIVEN, LAYOUTS
from steelyard.parity.shapes.sizes import allowed_sizes, notable_sizes, shapes_to_try
from steelyard.parity.shapes.trying import Case, CaseRunner, Outcome


class ShapeSearch:
    """A search within the user's ranges. The arguments are those of `steelyard.testing.assert_parity`."""

    def __init__(
        self,
        candidate: Callable[..., Any],
        reference: Callable[..., Any],
        make: Callable[..., Any],
        *,
        sizes: Mapping[str, Any],
        layouts: str | Iterable[str] = (GIVEN, *LAYOUTS),
        tries: int = 100,
        seeds: int | Iterable[int] = 1,
        **options: Any,
    ) -> None:
        self._allowed, self._tries, self._seeds = allowed_sizes(sizes), tries, seed_numbers(seeds)
        self._layouts = [layouts] if isinstance(layouts, str) else list(layouts) or [GIVEN]
        for layout in self._layouts:
            if layout not in (GIVEN, *LAYOUTS):
                raise InputError(f"unknown layout {layout!r}; {suggest(str(layout), (GIVEN, *LAYOUTS))}")
        if not isinstance(tries, int) or tries < 1:
            raise InputError(f"tries={tries!r} runs nothing; give at least 1")
        _check_maker(make, list(self._allowed))
        self._runner = CaseRunner(FunctionCheck(candidate, reference, **options), make)
        self._outcome = functools.cache(lambda case: self._runner.outcome(case, self._seeds))

    def run(self) -> list[Outcome]:
        """Return the outcome of every case, or else only that of the smallest failure."""
        outcomes: list[Outcome] = []
        for case in self._cases():
            if self._fails(case):
                return [self._on_one_seed(self._shrunk(case))]
            outcomes += filter(None, [self._outcome(case)])
        if not outcomes:
            raise InputError(
                "nothing was judged: the function that makes the inputs returned None for every size that was tried, "
                "or no NumPy or torch array for these layouts; return the inputs, or narrow the ranges"
            )
        return outcomes

    def _cases(self) -> Iterator[Case]:
        """Yield each shape in the first layout and in one of the others by turns, or in all if the shapes are few."""
        shapes, (first, *others) = shapes_to_try(self._allowed, self._tries), self._layouts
        each = len(others) if len(shapes) * len(others) <= self._tries else 1
        turns = itertools.cycle(others)
        for shape in shapes:
            for layout in (first, *itertools.islice(turns, each)):
                yield Case(tuple(zip(self._allowed, shape, strict=True)), layout)

    def _fails(self, case: Case) -> bool:
        outcome = self._outcome(case)
        return outcome is not None and outcome.verdict == "fail"

    def _shrunk(self, case: Case) -> Case:
        """Lower one size at a time, until none can be lowered. A layout is kept only if the failure needs it."""
        while True:
            smaller = case
            for name in self._allowed:
                smaller = self._lowered(smaller, name)
            if self._fails(plainer := dataclasses.replace(smaller, layout=self._layouts[0])):
                smaller = plainer
            if smaller == case:
                return case
            case = smaller

    def _lowered(self, case: Case, name: str) -> Case:
        """Take the least notable value that still fails, and then bisect the gap below it."""

        def with_size(size: int) -> Case:
            return dataclasses.replace(case, sizes=tuple({**dict(case.sizes), name: size}.items()))

        def fails(size: int) -> bool:
            return self._fails(with_size(size))

        allowed, current = self._allowed[name], dict(case.sizes)[name]
        steps = [*(size for size in notable_sizes(allowed) if size < current), current]
        step = next(place for place, size in enumerate(steps) if fails(size))
        low = allowed.index(steps[step - 1]) + 1 if step else 0
        return with_size(allowed[bisect.bisect_left(allowed, True, low, allowed.index(steps[step]), key=fails)])

    def _on_one_seed(self, case: Case) -> Outcome:
        """Return a failure on a single seed from which it can be reproduced, or on its pooled seeds if none serves."""
        pooled = self._outcome(case)
        assert pooled is not None
        for seed, result in pooled.failing_alone.items():
            again = pooled if [seed] == self._seeds else self._runner.outcome(case, [seed])
            if again and again.verdict == "fail":
                return Outcome(case, (seed,), result)
        return pooled


def _check_maker(make: Any, names: Sequence[str]) -> None:
    try:
        signature = inspect.signature(make)
        signature.bind(**dict.fromkeys([*names, *({"seed"} & signature.parameters.keys())]))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"with sizes=, the inputs must be a function that takes each size by its name, as in "
            f"lambda {', '.join(map(str, names))}: (a, b); this one is not ({error})"
        ) from None
