"""Making models take the same discrete choices, such as the experts of each token.

Where two scores nearly tie, rounding decides which one `topk` takes, and all that follows differs by far more than
rounding. That is no fault. So the baseline and the golden take the candidate's choices, and those are judged by how
near they were to a tie.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# The position of the argument `dim`, and its default. Without a `dim`, the last two choose among all values.
_CHOOSING = {"topk": (2, -1), "sort": (1, -1), "argsort": (1, -1), "max": (1, None), "argmax": (1, None)}
_NEAR = 4  # times the largest error of the trusted scores


@dataclass(frozen=True)
class Choice:
    """Indices into scores, along their last axis."""

    scores: Any
    indices: Any

    def values(self, indices: Any) -> Any:
        """Return the scores at these indices, in rising order."""
        return self.scores.double().gather(-1, indices.to(self.scores.device)).sort().values


class Choices(TorchFunctionMode):  # type: ignore[misc]
    """Within this context, each choice among float scores is recorded in `made`.

    If another model's choices are given to `follow`, the one that corresponds takes its place, and goes into `taken`.
    """

    def __init__(self, follow: Sequence[Choice] = ()) -> None:
        super().__init__()
        self._follow = follow
        self.made: list[Choice] = []
        self.taken: dict[int, Choice] = {}

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if name not in _CHOOSING or not (args and args[0].is_floating_point() and args[0].ndim):
            return result
        position, default = _CHOOSING[name]
        scores, dim = args[0], (kwargs or {}).get("dim", args[position] if len(args) > position else default)
        if not isinstance(dim, int):
            return result
        indices = result if torch.is_tensor(result) else result.indices
        along = indices if indices.ndim == scores.ndim else indices.unsqueeze(dim)
        self.made.append(own := Choice(scores.movedim(dim, -1).clone(), along.movedim(dim, -1).clone()))
        if (theirs := self._counterpart(own)) is None:
            return result
        self.taken[len(self.made) - 1] = theirs
        along = theirs.indices.movedim(-1, dim).to(scores.device, copy=True)
        if torch.is_tensor(result):
            return along.reshape(indices.shape)
        return type(result)([each.reshape(indices.shape) for each in (scores.gather(dim, along), along)])

    def _counterpart(self, own: Choice) -> Choice | None:
        """Return the choice to follow that agrees most with this one. The other model may make more, or fewer."""

        def rank(place: int) -> tuple[int, int]:
            theirs = self._follow[place].indices.to(own.indices.device)
            return int((theirs.sort().values == own.indices.sort().values).sum()), -abs(place + 1 - len(self.made))

        places = [place for place, theirs in enumerate(self._follow) if _alike(own, theirs)]
        return self._follow[max(places, key=rank)] if places and own.indices.numel() else None


def _alike(a: Choice, b: Choice) -> bool:
    return bool(a.scores.shape == b.scores.shape and a.indices.shape == b.indices.shape)


def are_near_ties(golden: Choices, baseline: Choices | None) -> bool:
    """Return whether the golden scores each choice that it took as high as its own, but for the baseline's error.

    Without a baseline, the error of the candidate's own scores is allowed.
    """
    trusted = dict(enumerate(baseline.made)) if baseline else {}
    for place, ours in golden.taken.items():
        exact, theirs = golden.made[place], trusted.get(place, ours)
        theirs = theirs if _alike(theirs, exact) else ours
        best = exact.values(exact.indices)
        error = _largest(theirs.scores.to(exact.scores.device).double() - exact.scores.double())
        rounding = torch.finfo(ours.scores.dtype).eps * _largest(best)
        if _largest(best - exact.values(ours.indices)) > _NEAR * max(error, rounding):
            return False
    return True


def _largest(values: Any) -> float:
    """Return the largest size among the values, without those that masked scores make infinite or NaN."""
    return float(values.abs().nan_to_num(0, 0, 0).max())
