"""One pass over three float tensors, chunk by chunk, to the sums from which every measure follows."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.parity import chunks
from steelyard.parity import kernels as k
from steelyard.parity.chunks import Span
from steelyard.parity.formats import Format

WORST = 5
_LONGEST_ROW = 1 << 18
_STRAY_SLACK = 8
_DECODERS = {"float16": k.decode_float16, "bfloat16": k.decode_bfloat16}


@dataclass
class Totals:
    """Sums over a chunk, or over many. The first axis of `sums`, `peaks` and `leans` is candidate, baseline."""

    sums: Array = field(default_factory=lambda: np.zeros((2, k.SUMS)))
    peaks: Array = field(default_factory=lambda: np.zeros((2, k.PEAKS)))
    rows: Array = field(default_factory=lambda: np.zeros(k.ROW_COLUMNS))
    leans: Array = field(default_factory=lambda: np.zeros((3, 3)))
    """Products, summed over rows, of a row's live count and its two signed errors."""
    least_scale: float = math.inf
    live_rows: int = 0
    left_out: int = 0
    differs: bool = False
    worst: list[tuple[float, int]] = field(default_factory=list)
    odd: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each kind of value that is not finite: how many, and the first position."""
    tops: list[float] = field(default_factory=list)
    """The candidate's largest error in each chunk."""

    def absorb(self, later: Totals) -> None:
        """Add the chunk that follows."""
        self.sums += later.sums
        self.rows += later.rows
        self.leans += later.leans
        np.maximum(self.peaks, later.peaks, out=self.peaks)
        self.least_scale = min(self.least_scale, later.least_scale)
        self.live_rows += later.live_rows
        self.left_out += later.left_out
        self.differs |= later.differs
        self.worst = sorted(self.worst + later.worst, key=lambda pair: -pair[0])[:WORST]
        self.tops.append(later.peaks[0, k.MAX_UNITS])
        for kind, (count, position) in later.odd.items():
            earlier, first = self.odd.get(kind, (0, position))
            self.odd[kind] = earlier + count, first


class Scan:
    """Three tensors of one shape, read as flat real values: a complex element is two of them."""

    def __init__(self, candidate: Array, baseline: Array | None, golden: Array, form: Format) -> None:
        self._sides, self._form = (candidate, baseline, golden), form
        self.parts = 2 if candidate.dtype.kind == "c" else 1
        self.size = candidate.size * self.parts
        row = next((length for length in reversed(candidate.shape) if length > 1), 1) * self.parts
        # Few values give a noisy scale, so short rows are taken several at a time. More rows show more of that noise.
        shortest = 8 if self.size <= 2048 else 32
        self._splits_rows = row > _LONGEST_ROW
        self._width = chunks.CHUNK if self._splits_rows else row * -(-shortest // row)
        self.most_rows = self.size // row
        self.spans = chunks.spans(self.size, self._width)
        self.gain = 1.0
        """The power of two by which values are multiplied, to keep their squares within float64."""
        self._least = self._fallback = 0.0
        self._scratch = threading.local()
        # float32 arithmetic is twice as fast, and good to six digits. Only large tensors repay its compilation.
        self._choose(quick=self.size > chunks.CHUNK and candidate.itemsize <= 4 * self.parts)

    def run(self, threads: int | None) -> Totals:
        """The totals. The first pass nearly always serves; it shows when another arithmetic or scale is needed."""
        totals = self._pass(threads)
        if self._work is np.float32 and not _fits_float32(totals):
            self._choose(quick=False)
            totals = self._pass(threads)
        if self._form.largest > 1e300 and not 2.0**-400 < _scale(totals) < 2.0**400 and totals.worst:
            size = np.abs(self._sides[2].flat[totals.worst[0][1] // self.parts])
            self.gain = 2.0 ** -min(max(math.frexp(size)[1], -1000), 1000)
            self._choose(quick=False)
            totals = self._pass(threads)
        # A row that is all but zero has no scale of its own, and neither has a piece of a row.
        least = _scale(totals) * (0.5 if self._splits_rows else 2.0**-30)
        if totals.least_scale < least < math.inf:
            self._least, self._fallback = least, _scale(totals)
            totals = self._pass(threads)
        return totals

    def beyond(self, span: Span, units: float) -> Array:
        """The elements of a chunk whose error passes so many units, as flat positions."""
        work, size = self._weigh(span, Totals()), span[1] - span[0]
        with np.errstate(all="ignore"):
            return (span[0] + np.flatnonzero(np.abs(work[0, :size] * work[3, :size]) > units)) // self.parts

    def _choose(self, quick: bool) -> None:
        form, golden = self._form, self._sides[2]
        self._work: Any = np.float32 if quick else np.float64
        narrow_golden = golden.dtype.kind in "fV" and golden.itemsize <= 4
        self._exact: Any = np.float32 if quick and narrow_golden and not form.wide else np.float64
        sizes = [size * self.gain for size in (form.smallest_normal, 1e-7, 1.0, form.floor, form.small_error)]
        sizes[0] = max(sizes[0], float(np.finfo(self._work).smallest_normal) / form.roundoff)  # so 1/unit is finite
        self._constants = np.array([0, form.roundoff, 1 / form.roundoff, _STRAY_SLACK, *sizes, *k.EDGES], self._work)

    def _pass(self, threads: int | None) -> Totals:
        totals = Totals()
        with np.errstate(all="ignore"):
            for part in chunks.in_order(self._measure, self.spans, threads):
                totals.absorb(part)
        return totals

    def _buffer(self, name: object, dtype: Any, rows: int = 1) -> Array:
        buffers = self._scratch.__dict__
        if (name, dtype) not in buffers:
            # The odd length keeps the rows from falling on the same lines of the cache.
            buffers[name, dtype] = np.empty((rows, max(stop - start for start, stop in self.spans) + 272), dtype)
        buffer: Array = buffers[name, dtype]
        return buffer

    def _read(self, side: int, array: Array, span: Span, dtype: Any) -> Array:
        piece = chunks.read(array, span[0] // self.parts, span[1] // self.parts)
        if self.parts == 2:
            piece = piece.astype(np.complex128).view(np.float64)
        if piece.dtype != dtype or not piece.flags.aligned:
            out = self._buffer(side, dtype)[0, : len(piece)]
            decode = _DECODERS.get(piece.dtype.type.__name__)
            if decode and dtype is np.float32 and piece.dtype.isnative and piece.flags.aligned:
                decode(_frozen(piece.view(np.uint16)), out)
            else:
                np.copyto(out, piece, casting="unsafe")
            piece = out
        return _frozen(piece)

    def _weigh(self, span: Span, totals: Totals) -> Array:
        form, size, exact = self._form, span[1] - span[0], self._exact
        candidate, baseline, golden = self._sides
        x, g = self._read(0, candidate, span, self._work), self._read(2, golden, span, exact)
        if baseline is None:
            b = self._buffer(1, self._work)[0, :size]
            k.round_to_format(g, exact(form.roundoff), exact(form.smallest_normal), b)
        else:
            b = self._read(1, baseline, span, self._work)
            totals.differs = bool(x[0] != b[0]) or not np.array_equal(x, b)
        work = self._buffer("work", self._work, 4)
        rows = np.empty((max(size // self._width, 1), k.ROW_COLUMNS))
        with np.errstate(all="ignore"):
            if k.subtract(x, _frozen(b), g, exact(form.overflow), work):
                self._set_aside(x, b, g, work[:3, :size], span[0], totals)
            if self.gain != 1:
                work[:3, :size] *= self.gain
            lost = form.roundoff * (8 if form.wide else 2)
            k.weigh(work, size, self._width, self._constants, lost, self._least, self._fallback, rows)
            totals.least_scale = rows[:, k.SCALE].min()
            totals.rows, totals.live_rows = np.einsum("ij->j", rows), int(np.count_nonzero(rows[:, k.LIVE]))
            leans = rows.T[[k.LEAN, k.BASELINE_LEAN, k.LIVE]]
            totals.leans = np.einsum("ir,jr->ij", leans, leans)
        return work

    def _set_aside(self, x: Array, b: Array, g: Array, work: Array, start: int, totals: Totals) -> None:
        """Sort the values that are not finite into kinds, and zero them in `work`, where they then add nothing."""
        form = self._form
        fits, finite, baseline_finite = np.abs(g) < form.overflow, np.isfinite(x), np.isfinite(b)

        def matches(side: Array) -> Array:
            too_large, same_sign = np.isfinite(g), np.signbit(side) == np.signbit(g)
            may_saturate = form.saturates | (np.abs(g) < form.largest * (1 + 2 * form.roundoff))
            held = np.isinf(side) | (too_large & may_saturate & (np.abs(side) == form.largest))
            # Most float8 formats have no infinity, and give NaN in its place.
            found: Array = np.where(np.isnan(g), np.isnan(side), (held & same_sign) | (form.saturates & np.isnan(side)))
            return found

        unmatched = ~fits & ~matches(x)
        baseline_matches = np.True_ if self._sides[1] is None or not unmatched.any() else matches(b)
        kinds = {
            "not_finite": fits & ~finite,
            "unmatched": unmatched & baseline_matches,
            "both_unmatched": unmatched & ~baseline_matches,
            "baseline_not_finite": fits & ~baseline_finite,
        }
        for kind, mask in kinds.items():
            if mask.any():
                totals.odd[kind] = int(np.count_nonzero(mask)), (start + int(mask.argmax())) // self.parts
        aside = ~(fits & finite)
        np.copyto(work, 0, where=aside)
        np.copyto(work[1], 0, where=~baseline_finite)
        totals.left_out = int(np.count_nonzero(aside))
        totals.differs = bool(((x != b) & ~aside).any())

    def _measure(self, span: Span) -> Totals:
        totals = Totals()
        work, worst = self._weigh(span, totals), np.zeros((WORST, 2))
        for side, kept in enumerate((worst, worst[:0])):
            k.tally(work, side, span[1] - span[0], self._constants, totals.sums[side], totals.peaks[side], kept)
        totals.worst = [(units, span[0] + int(position)) for units, position in worst.tolist() if units > 0]
        return totals


def _frozen(array: Array) -> Array:
    """A read-only view. Mapped files are read-only, and numba would compile anew for each mix of the two kinds."""
    view = array.view()
    view.flags.writeable = False
    return view


def _scale(totals: Totals) -> float:
    return math.sqrt(totals.rows[k.SCALE_SQUARE] / max(totals.rows[k.SCALE_COUNT], 1))


def _fits_float32(totals: Totals) -> bool:
    finite = np.isfinite(totals.sums).all() and np.isfinite(totals.rows[: k.SCALE]).all()
    errors = totals.peaks[:, k.MAX_ABSOLUTE]
    return bool(finite and _scale(totals) > 2.0**-24 and ((errors == 0) | (errors > 2.0**-48)).all())
