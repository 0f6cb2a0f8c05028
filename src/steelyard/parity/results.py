"""Verdicts, with the measures and the reasons behind them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from steelyard.analysis.verdicts import WORST_FIRST, Verdict, overall, tally
from steelyard.errors import suggest
from steelyard.parity.measures import EDGES, Measures
from steelyard.parity.policies import Policy
from steelyard.parity.policies.criteria import Criterion
from steelyard.utils.escaping import escape_controls
from steelyard.utils.home import without_home
from steelyard.utils.strict_json import jsonable

FORMAT = 1
_MOST_IN_FULL, _MOST_LISTED = 3, 20
_SEED = re.compile(r"^seed \d+: ")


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
        """The verdict and the measures as plain values."""
        criteria = [{**dataclasses.asdict(criterion), "passes": criterion.passes} for criterion in self.criteria]
        judged = {"verdict": self.verdict, "reasons": self.reasons, "warnings": self.warnings, "criteria": criteria}
        return {"name": self.name, **jsonable(judged), **self.measures.to_json()}

    def _side_by_side(self) -> list[tuple[str, str, str, str, str, str]]:
        """Rows of (measure, candidate, baseline, value, limit, remark), as text."""

        def text(*numbers: float | None) -> list[Any]:
            return ["" if number is None else f"{number:.4g}" for number in numbers]

        rows: list[Any] = []
        for each in self.criteria:
            remark = "warning" if each.warns else "" if each.passes else "past the limit"
            rows.append((each.name, *text(each.candidate, each.baseline, each.value, each.limit), remark))
        ours, theirs = self.measures.candidate, self.measures.baseline
        if ours and theirs and self.measures.judged:
            for label, key in (
                ("largest error", "max_absolute"),
                ("largest ULPs", "max_ulps"),
                ("mean ULPs", "mean_ulps"),
            ):
                rows.append((label, *text(getattr(ours, key), getattr(theirs, key), None, None), ""))
            rows.append(("cosine", f"{ours.cosine:.6f}", f"{theirs.cosine:.6f}", "", "", ""))
        return rows

    def __str__(self) -> str:
        measures = self.measures
        lines = [*self.reasons, *self.warnings]
        if rows := self._side_by_side():
            header = ("", "candidate", "baseline" if measures.has_baseline else "rounding", "value", "limit", "")
            lines += ["{:<24}{:>11}{:>11}{:>11}{:>11}  {}".format(*row).rstrip() for row in (header, *rows)]
        lines += [*measures.clusters, *(f"worst {element}" for element in measures.worst)]
        kind = f" ({measures.dtype} {list(measures.shape)})" if measures.dtype else ""
        return escape_controls("\n  ".join([f"{self.name}{kind}: {self.verdict}", *lines]))


@dataclass(frozen=True, repr=False)
class Result:
    """The verdict on every tensor, and over all. `result[name]` is one tensor's."""

    tensors: tuple[TensorResult, ...]
    policy: Policy
    warnings: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """`"pass"`, `"fail"` or `"inconclusive"`."""
        return overall(tensor.verdict for tensor in self.tensors) or "pass"

    def __bool__(self) -> bool:
        """Whether it passed, so that `assert check(...)` cannot succeed by accident."""
        return self.verdict == "pass"

    def __iter__(self) -> Iterator[str]:
        """The tensors' names."""
        return (tensor.name for tensor in self.tensors)

    def __getitem__(self, name: str) -> TensorResult:
        by_name: Mapping[str, TensorResult] = {tensor.name: tensor for tensor in self.tensors}
        if name not in by_name:
            raise KeyError(f"no tensor is named {name!r}; {suggest(str(name), by_name)}")
        return by_name[name]

    def to_json(self) -> dict[str, Any]:
        """Plain values for strict JSON. `steelyard.parity.judge` can judge them again."""
        stored = {
            "format": FORMAT,
            "kind": "parity",
            "verdict": self.verdict,
            "policy": jsonable(dataclasses.asdict(self.policy)),
            "histogram_edges": list(EDGES),
            "tensors": [tensor.to_json() for tensor in self.tensors],
            "warnings": list(self.warnings),
        }
        return dict(without_home(stored))

    def _headline(self) -> str:
        """The verdict and the counts, in one line."""
        counts = tally(tensor.verdict for tensor in self.tensors) or "none on any side"
        return f"{self.verdict} under the {self.policy.name} policy (tensors: {counts})"

    def _troubled(self) -> list[TensorResult]:
        """The tensors that did not pass cleanly, worst first."""
        troubled = [tensor for tensor in self.tensors if tensor.verdict != "pass" or tensor.warnings]
        return sorted(troubled, key=lambda tensor: WORST_FIRST.index(tensor.verdict))

    def _notable(self) -> list[TensorResult]:
        """The tensors to show in full: the first troubled ones, each on one seed only; or the only one."""
        firsts: dict[str, TensorResult] = {}
        for tensor in self._troubled():
            firsts.setdefault(_SEED.sub("", tensor.name), tensor)
        return list(self.tensors) if len(self.tensors) == 1 else list(firsts.values())[:_MOST_IN_FULL]

    def __repr__(self) -> str:
        notable = self._notable()
        shown = {tensor.name for tensor in notable}
        rest = [tensor for tensor in self._troubled() if tensor.name not in shown]
        lines = [f"{each.name}: {each.verdict}: {(*each.reasons, *each.warnings)[0]}" for each in rest[:_MOST_LISTED]]
        if len(rest) > _MOST_LISTED:
            lines.append(f"and {len(rest) - _MOST_LISTED:,} more")
        return escape_controls("\n".join([self._headline(), *self.warnings, *map(str, notable), *lines]))
