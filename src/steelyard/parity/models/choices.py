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
    """Within this context, each choice among float scores is recorded in `made`, and replaced by that in `follow`."""

    def __init__(self, follow: Sequence[Choice] = ()) -> None:
        super().__init__()
        self._follow = follow
        self.made: list[Choice] = []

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
        if len(self.made) > len(self._follow) or not _alike(own, theirs := self._follow[len(self.made) - 1]):
            return result
        along = theirs.indices.movedim(-1, dim).to(scores.device, copy=True)
        if torch.is_tensor(result):
            return along.reshape(indices.shape)
        return type(result)([each.reshape(indices.shape) for each in (scores.gather(dim, along), along)])


def _alike(a: Choice, b: Choice) -> bool:
    return bool(a.scores.shape == b.scores.shape and a.indices.shape == b.indices.shape)


def are_near_ties(candidate: Sequence[Choice], trusted: Sequence[Choice], golden: Sequence[Choice]) -> bool:
    """Return whether the golden scores each of the candidate's choices as its own, but for the trusted run's error."""
    for ours, theirs, exact in zip(candidate, trusted, golden, strict=False):
        if not (_alike(ours, exact) and _alike(theirs, exact) and exact.indices.numel()):
            continue
        best = exact.values(exact.indices)
        error = _largest(theirs.scores.to(exact.scores.device).double() - exact.scores.double())
        rounding = torch.finfo(ours.scores.dtype).eps * _largest(best)
        if _largest(best - exact.values(ours.indices)) > _NEAR * max(error, rounding):
            return False
    return True


def _largest(values: Any) -> float:
    """Return the largest size among the values, without those that masked scores make infinite or NaN."""
    return float(values.abs().nan_to_num(0, 0, 0).max())
