"""What is measured of a tensor. It holds no verdict, so it can be stored and judged again."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from steelyard.utils.strict_json import jsonable

EDGES = tuple(2.0**power for power in range(-2, 14))
"""Upper edges of the histogram's bins, in units. One more bin holds the rest."""


@dataclass(frozen=True)
class Errors:
    """How far one side, x, is from the golden, g, over the elements that can be judged.

    A *unit* is the dtype's roundoff times (abs(g) + the RMS of g in the element's row).
    """

    rms_units: float
    max_units: float
    bias_units: float
    """The mean of (x - g) sign(g), in units: negative if x leans toward zero."""
    bias_error: float
    """The standard error of the bias, allowing for errors that a whole row shares."""
    mean_excess: float
    """The mean of what the error has beyond correct rounding, in units, without its largest term."""
    max_stray: float
    """The most by which an error passes eight roundoffs of its own element, in units."""
    inexact: int
    """Elements that are neither the golden nor zero."""
    truncated: int
    """Those of them that lie toward zero of the golden, by under one step."""
    max_ulps: float
    mean_ulps: float
    cosine: float
    max_absolute: float
    rmse: float
    max_relative: float
    mean_relative: float
    balance: float
    large_rmse: float
    """This and the next two are over the elements whose golden reaches Ascend's floor."""
    large_max_relative: float
    large_mean_relative: float
    small_wrong: int
    """Elements under that floor that are off by more than Ascend allows them."""
    histogram: tuple[int, ...]
    """Counts of errors up to each of `EDGES` units, and beyond the last."""
    max_lone: float = 0.0
    """The most by which an error passes three roundoffs of its own element, over the mean error of the rest of its row.

    Format 1 did not store it, so no result of that format fails by it.
    """


@dataclass(frozen=True)
class Element:
    """One position with its three values. They are text, which keeps NaN, complex and 64-bit values whole in JSON."""

    index: tuple[int, ...]
    candidate: str
    baseline: str | None
    golden: str

    def __str__(self) -> str:
        baseline = "" if self.baseline is None else f", baseline {self.baseline}"
        return f"{list(self.index)}: candidate {self.candidate}{baseline}, golden {self.golden}"


@dataclass(frozen=True)
class Finding:
    """How many elements are of some kind, and the first of them."""

    count: int
    first: Element


@dataclass(frozen=True)
class Measures:
    """Everything that a policy may ask about one tensor."""

    name: str
    dtype: str = ""
    shape: tuple[int, ...] = ()
    golden_dtype: str = ""
    mismatch: str | None = None
    """Why the three sides cannot be compared, if they cannot."""
    has_baseline: bool = False
    has_golden: bool = True
    """If not, the baseline took its place, which only explicit tolerances allow."""
    equals_baseline: bool = False
    judged: int = 0
    """Values that are finite and fit the dtype. A complex element is two values."""
    live: int = 0
    """Those of them that are not zero on every side."""
    rows: int = 0
    golden_rms: float = 0.0
    rounding_units: float = 0.0
    """The RMS error, in units, to expect from rounding the golden once."""
    evenness: float = 0.0
    """1 if the values of each row are all of one size; about 0.8 for normal ones."""
    candidate: Errors | None = None
    baseline: Errors | None = None
    """Without a baseline, the errors of the golden rounded to the candidate's dtype."""
    findings: Mapping[str, Finding] = dataclasses.field(default_factory=dict)
    """By kind: `not_finite`, `unmatched`, `both_unmatched`, `baseline_not_finite` or `unequal`."""
    max_difference: float = 0.0
    """For integers and booleans, the largest difference from the golden."""
    tolerances: tuple[tuple[float, ...], ...] = ()
    outside: tuple[int, ...] = ()
    """How many elements lie outside each (atol, rtol) of `tolerances`."""
    worst: tuple[Element, ...] = ()
    clusters: tuple[str, ...] = ()
    """Where the errors that stand out lie, in words."""

    def to_json(self) -> dict[str, Any]:
        """Return the measures as plain values for strict JSON."""
        stored: dict[str, Any] = jsonable(dataclasses.asdict(self))
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Measures:
        """Restore measures from what `to_json` returned. Other keys are ignored."""
        values = _tuples({field.name: stored[field.name] for field in dataclasses.fields(cls)})
        for side in ("candidate", "baseline"):
            if stored[side] is not None:
                undefined = {key: math.inf for key, value in stored[side].items() if value is None}
                cosine = {"cosine": math.nan} if "cosine" in undefined else {}
                values[side] = Errors(**_tuples({**stored[side], **undefined, **cosine}))
        for key in ("golden_rms", "max_difference"):
            values[key] = math.inf if stored[key] is None else stored[key]
        values["tolerances"] = tuple(map(tuple, stored["tolerances"]))
        values["worst"] = tuple(Element(**_tuples(element)) for element in stored["worst"])
        values["findings"] = {
            kind: Finding(found["count"], Element(**_tuples(found["first"])))
            for kind, found in stored["findings"].items()
        }
        return cls(**values)


def _tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
