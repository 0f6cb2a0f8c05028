"""Verdicts, with the measures and the reasons behind them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from steelyard.analysis.verdicts import Verdict, overall
from steelyard.errors import suggest
from steelyard.parity.measures import EDGES, Measures
from steelyard.parity.policies import Policy
from steelyard.parity.policies.criteria import Criterion
from steelyard.render.blocks import Document
from steelyard.render.layouts.parity import PARITY_FORMAT, lay_out_parity, tensor_section
from steelyard.render.text import Displayable, to_text
from steelyard.utils.home import without_home
from steelyard.utils.strict_json import jsonable


@dataclass(frozen=True)
class TensorResult:
    """The verdict on one tensor. `print` shows its `criteria` and the main ones of its `measures`."""

    measures: Measures
    verdict: Verdict
    reasons: tuple[str, ...] = ()
    criteria: tuple[Criterion, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The tensor's name in its file, or its path in a nested value."""
        return self.measures.name

    def to_json(self) -> dict[str, Any]:
        """Return the verdict and the measures as plain values."""
        criteria = [{**dataclasses.asdict(criterion), "passes": criterion.passes} for criterion in self.criteria]
        judged = {"verdict": self.verdict, "reasons": self.reasons, "warnings": self.warnings, "criteria": criteria}
        return {"name": self.name, **jsonable(judged), **self.measures.to_json()}

    def __str__(self) -> str:
        return to_text(Document("Parity", [tensor_section(self.to_json())]))


@dataclass(frozen=True, repr=False)
class Result(Displayable):
    """The verdict on every tensor, and over all. `result[name]` is one tensor's."""

    tensors: tuple[TensorResult, ...]
    policy: Policy
    warnings: tuple[str, ...] = ()
    quantization: str = dataclasses.field(default="", kw_only=True)
    """The scheme from which the baseline was built, in words, if it was."""

    @property
    def verdict(self) -> Verdict:
        """`"pass"`, `"fail"` or `"inconclusive"`."""
        return overall(tensor.verdict for tensor in self.tensors) or "pass"

    def __bool__(self) -> bool:
        """Return whether it passed, so that `assert check(...)` cannot succeed by accident."""
        return self.verdict == "pass"

    def __iter__(self) -> Iterator[str]:
        """Iterate over the tensors' names."""
        return (tensor.name for tensor in self.tensors)

    def __getitem__(self, name: str) -> TensorResult:
        by_name: Mapping[str, TensorResult] = {tensor.name: tensor for tensor in self.tensors}
        if name not in by_name:
            raise KeyError(f"no tensor is named {name!r}; {suggest(str(name), by_name)}")
        return by_name[name]

    def to_json(self) -> dict[str, Any]:
        """Return plain values for strict JSON. `steelyard.parity.judge` can judge them again."""
        stored = {
            "format": PARITY_FORMAT,
            "kind": "parity",
            "verdict": self.verdict,
            "policy": jsonable(dataclasses.asdict(self.policy)),
            "histogram_edges": list(EDGES),
            "tensors": [tensor.to_json() for tensor in self.tensors],
            "warnings": list(self.warnings),
        }
        if self.quantization:
            stored["quantization"] = self.quantization
        return dict(without_home(stored))

    def to_document(self, *, table: bool = False, details: bool = False) -> Document:
        """Return the layout of the result: with a `table` of every tensor, and with `details`, each one in full."""
        return lay_out_parity(self.to_json(), table=table, details=details)
