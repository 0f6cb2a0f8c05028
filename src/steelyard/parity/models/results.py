"""The verdict on a model, module by module."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from steelyard.analysis.verdicts import Verdict
from steelyard.parity.results import Result
from steelyard.utils.strict_json import jsonable


@dataclass(frozen=True)
class Layer:
    """One call of a module. Errors are RMS errors over the golden's RMS; of several outputs, the largest."""

    name: str
    """The path, with `#2` on a second call, or `(model)` for the root."""
    path: str
    type: str
    innermost: bool
    """Whether it called no other module."""
    verdict: Verdict | None = None
    """That of its replay. None if it could not be judged; the module around it then answers for it."""
    added: float | None = None
    """The error on the golden run's inputs: what this module adds."""
    accumulated: float | None = None
    """The error in the candidate's own run: all that has been added up to here."""
    baseline_added: float | None = None
    baseline_accumulated: float | None = None
    note: str = ""


@dataclass(frozen=True, repr=False)
class LayersResult(Result):
    """`tensors` are the replayed outputs, and `layers` the calls, both in the order in which the calls ended."""

    layers: tuple[Layer, ...] = ()
    has_baseline: bool = True

    @property
    def culprit(self) -> str | None:
        """The path of the first innermost module at fault (`""` for the model's own code), or None.

        Without a baseline it is always None: see `ranking`.
        """
        at_fault = (layer.path for layer in self.layers if layer.verdict == "fail")
        return next(at_fault, None) if self.has_baseline else None

    @property
    def ranking(self) -> list[Layer]:
        """The innermost modules, by the error that they add, largest first."""
        judged = [layer for layer in self.layers if layer.innermost and layer.verdict and layer.added is not None]
        return sorted(judged, key=lambda layer: -(layer.added or 0))

    def to_json(self) -> dict[str, Any]:
        """Return the plain values of the tensors, with the culprit, the layers and the ranking."""
        layers = jsonable([dataclasses.asdict(layer) for layer in self.layers])
        ranking = [layer.name for layer in self.ranking]
        return {**super().to_json(), "culprit": self.culprit, "layers": layers, "ranking": ranking}
