"""What a pass leaves of each chunk, and the sums of that over a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.chunks import ChunkBounds

WORST = 5
"""So many of the largest errors are kept."""


def empty_tables(count: int) -> list[Array]:
    """Return zeros for the first five of `tallies.Outputs`, with a row for each of so many chunks."""
    shapes = (t.GOLDEN_SUMS,), (t.SIDES, t.SUMS), (t.SIDES, t.PEAKS), (t.NOTES,), (WORST, 2)
    return [np.zeros((count, *shape)) for shape in shapes]


@dataclass(frozen=True)
class NonFinite:
    """The values that are not finite or do not fit the format."""

    left_out: int = 0
    """How many of them cannot be judged."""
    kinds: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each kind that is a finding: how many, and the first position."""

    def joined(self, later: NonFinite) -> NonFinite:
        """Return these together with those of a later chunk."""
        kinds = dict(self.kinds)
        for kind, (count, position) in later.kinds.items():
            earlier, first = kinds.get(kind, (0, position))
            kinds[kind] = earlier + count, first
        return NonFinite(self.left_out + later.left_out, kinds)


class ErrorSums:
    """The sums over a tensor. The first axis of `sums` and `peaks` is candidate, baseline."""

    def __init__(self, spans: Sequence[ChunkBounds], tables: Sequence[Array], non_finite: NonFinite) -> None:
        """Add up the chunks. The `tables` are the first five of `tallies.Outputs`, each with a row for each chunk."""
        golden, sums, peaks, notes, worst = tables
        self.golden, self.sums, self.peaks = golden.sum(0), sums.sum(0), peaks.max(0)
        self.differs = bool(notes[:, t.DIFFERS].any())
        self.non_finite = non_finite
        self.golden_by_chunk, self.least_scales = golden, notes[:, t.LEAST_SCALE]
        self.chunk_maxima = peaks[:, t.OURS, t.MAX_UNITS]
        """The candidate's largest error in each chunk."""
        units, positions = worst[..., 0].ravel(), worst[..., 1].ravel()
        largest = np.argsort(-units, kind="stable")[:WORST].tolist()
        self.worst = [spans[i // WORST][0] + int(positions[i]) for i in largest if units[i] > 0]
        """The positions of the candidate's largest errors, the largest first."""
