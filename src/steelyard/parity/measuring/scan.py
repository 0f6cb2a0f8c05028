"""One pass over three float tensors, chunk by chunk, to the sums from which every measure follows."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.formats import FloatFormat
from steelyard.parity.measuring import agreeing, chunks, kernels
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.cancellation import ALL_BUT_ZERO, FEW_ROWS
from steelyard.parity.measuring.chunks import ChunkBounds

WORST = 5
_SMALL = 1 << 17
_STRAY_SLACK, _LONE_SLACK = 8, 3  # roundoffs of an element itself, which do not count toward these errors
_NO_UNITS = np.empty(0)


@dataclass
class ErrorSums:
    """Sums over a chunk, or over many. The first axis of `sums` and `peaks` is candidate, baseline."""

    golden: Array = field(default_factory=lambda: np.zeros(t.GOLDEN_SUMS))
    sums: Array = field(default_factory=lambda: np.zeros((2, t.SUMS)))
    peaks: Array = field(default_factory=lambda: np.zeros((2, t.PEAKS)))
    least_scale: float = math.inf
    left_out: int = 0
    differs: bool = False
    worst: list[tuple[float, int]] = field(default_factory=list)
    non_finite: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each kind of value that is not finite: how many, and the first position."""
    chunk_maxima: list[float] = field(default_factory=list)
    """The candidate's largest error in each chunk."""

    def add(self, later: ErrorSums) -> None:
        """Add the chunk that follows."""
        self.golden += later.golden
        self.sums += later.sums
        np.maximum(self.peaks, later.peaks, out=self.peaks)
        self.least_scale = min(self.least_scale, later.least_scale)
        self.left_out += later.left_out
        self.differs |= later.differs
        self.worst = sorted(self.worst + later.worst, key=lambda pair: -pair[0])[:WORST]
        self.chunk_maxima.append(later.peaks[0, t.MAX_UNITS])
        for kind, (count, position) in later.non_finite.items():
            earlier, first = self.non_finite.get(kind, (0, position))
            self.non_finite[kind] = earlier + count, first


class Scan:
    """Three tensors of one shape, read as flat real values: a complex element is two of them."""

    def __init__(self, candidate: Array, baseline: Array | None, golden: Array, form: FloatFormat) -> None:
        self._sides, self._form = (candidate, baseline, golden), form
        self.parts = 2 if candidate.dtype.kind == "c" else 1
        self.size = candidate.size * self.parts
        row = next((length for length in reversed(candidate.shape) if length > 1), 1) * self.parts
        # Few values give a noisy scale, so short rows are taken several at a time. More rows show more of that noise.
        shortest = 8 if self.size <= 2048 else 32
        self._splits_rows = row > chunks.CHUNK
        self._width = chunks.CHUNK if self._splits_rows else row * -(-shortest // row)
        self.most_rows = self.size // row
        self.spans = chunks.spans(self.size, self._width)
        self.gain = 1.0
        """The power of two by which values are multiplied, to keep their squares within float64."""
        self._scales = np.zeros(2)
        # float32 arithmetic is twice as fast, and good to six digits. Only large tensors repay its compilation.
        self._choose(quick=self.size > _SMALL and candidate.itemsize <= 4 * self.parts)

    def run(self, threads: int | None) -> ErrorSums:
        """Return the sums of all chunks. A pass is repeated only if it needs another precision or scale."""
        totals = self._pass(threads)
        if self._work is np.float32 and not _fits_float32(totals):
            self._choose(quick=False)
            totals = self._pass(threads)
        has_errors = totals.peaks[:, t.MAX_ABSOLUTE].any()
        if has_errors and self._form.largest > 1e300 and not 2.0**-400 < _scale(totals) < 2.0**400:
            size = max(map(self._largest_inexact, self.spans))
            self.gain = 2.0 ** -min(max(math.frexp(size)[1], -1000), 1000)
            self._choose(quick=False)
            totals = self._pass(threads)
        # A row that is all but zero has no scale of its own, and neither has a piece of a row.
        least = _scale(totals) * (0.5 if self._splits_rows else ALL_BUT_ZERO)
        if totals.least_scale < least < math.inf:
            self._scales = np.array([least, _scale(totals)])
            totals = self._pass(threads)
        return totals

    def beyond(self, span: ChunkBounds, bound: float) -> Array:
        """Return the elements of a chunk whose error passes so many units, as flat positions."""
        units = np.empty(span[1] - span[0])
        self._measure(span, units)
        return (span[0] + np.flatnonzero(units > bound)) // self.parts

    def _largest_inexact(self, span: ChunkBounds) -> float:
        x, g = self._read(self._sides[0], span), self._read(self._sides[2], span)
        return float(np.abs(g).max(initial=0, where=np.isfinite(g) & (x != g)))

    def _choose(self, quick: bool) -> None:
        form, golden = self._form, self._sides[2]
        self._work: Any = np.float32 if quick else np.float64
        self._exact: Any = self._work if golden.dtype.kind in "fV" and golden.itemsize <= 4 else np.float64
        sizes = [size * self.gain for size in (form.smallest_normal, 1e-7, 1.0, form.floor, form.small_error)]
        sizes[0] = max(sizes[0], float(np.finfo(self._work).smallest_normal) / form.roundoff)  # so 1/unit is finite
        lost, few_rows = (8 * form.roundoff, 0) if form.wide else (2 * form.roundoff, FEW_ROWS)
        self._constants = np.array([0, form.roundoff, _STRAY_SLACK, _LONE_SLACK, lost, few_rows, *sizes], self._work)

    def _pass(self, threads: int | None) -> ErrorSums:
        totals = ErrorSums()
        with np.errstate(all="ignore"):
            for part in chunks.in_order(self._measure, self.spans, threads):
                totals.add(part)
        return totals

    def _read(self, array: Array, span: ChunkBounds) -> Array:
        piece = chunks.read(array, span[0] // self.parts, span[1] // self.parts)
        return piece if self.parts == 1 else piece.astype(np.complex128).view(np.float64)

    def _measure(self, span: ChunkBounds, units: Array = _NO_UNITS) -> ErrorSums:
        candidate, baseline, golden = self._sides
        with np.errstate(all="ignore"):
            x, g = self._read(candidate, span), self._read(golden, span).astype(self._exact, copy=False)
            b = x if baseline is None else self._read(baseline, span)
            if self.gain == 1 and (totals := self._run_kernels(x, b, g, span[0], units, screened=False)):
                return totals
            totals = ErrorSums()
            x, b, g = self._remove_non_finite(x.astype(self._work), b.astype(self._work), g, span[0], totals)
            rest = self._run_kernels(x * self.gain, b * self.gain, g * self.gain, span[0], units, screened=True)
        assert rest is not None
        differs = totals.differs or rest.differs
        return dataclasses.replace(rest, left_out=totals.left_out, non_finite=totals.non_finite, differs=differs)

    def _run_kernels(self, x: Array, b: Array, g: Array, start: int, units: Array, screened: bool) -> ErrorSums | None:
        """Return a chunk's sums. Unless it is `screened` for values that do not fit, return None if it has any."""
        as_bits = self._work is np.float32 and x.itemsize == 2
        x, b = (_bits(side) if as_bits else side.astype(self._work, copy=False) for side in (x, b))
        sides, stand_in = (_read_only(x), _read_only(b), _read_only(g)), self._sides[1] is None
        limits, out = np.array([self._form.overflow, *self._scales]), _outputs(units)
        measure = agreeing.measure if as_bits else kernels.measure
        done = measure(sides, self._width, stand_in, screened, self._constants, limits, out)
        return _error_sums(out, start) if done else None

    def _remove_non_finite(
        self, x: Array, b: Array, g: Array, start: int, totals: ErrorSums
    ) -> tuple[Array, Array, Array]:
        """Sort the values that are not finite into kinds, and replace them with ones that add no error."""
        form, has_baseline = self._form, self._sides[1] is not None
        fits, finite = np.abs(g) < np.float64(form.overflow), np.isfinite(x)

        def matches(side: Array) -> Array:
            too_large, same_sign = np.isfinite(g), np.signbit(side) == np.signbit(g)
            may_saturate = form.saturates | (np.abs(g) < form.largest * (1 + 2 * form.roundoff))
            held = np.isinf(side) | (too_large & may_saturate & (np.abs(side) == form.largest))
            # Most float8 formats have no infinity, and give NaN in its place.
            found: Array = (held & same_sign & ~np.isnan(g)) | (np.isnan(side) & (np.isnan(g) | form.saturates))
            return found

        unmatched, lost = ~fits & ~matches(x), fits & ~np.isfinite(b)
        baseline_matches = matches(b) if has_baseline and unmatched.any() else np.True_
        kinds = {
            "not_finite": fits & ~finite,
            "unmatched": unmatched & baseline_matches,
            "both_unmatched": unmatched & ~baseline_matches,
            "baseline_not_finite": lost & has_baseline,
        }
        for kind, mask in kinds.items():
            if mask.any():
                totals.non_finite[kind] = int(np.count_nonzero(mask)), (start + int(mask.argmax())) // self.parts
        kept = fits & finite
        totals.left_out, totals.differs = len(x) - int(np.count_nonzero(kept)), bool(lost.any())
        np.copyto(b, g, where=lost, casting="same_kind")
        return np.where(kept, x, 0), np.where(kept, b, 0), np.where(kept, g, 0)


def _outputs(units: Array) -> t.Outputs:
    sums = np.zeros(t.GOLDEN_SUMS), np.zeros((t.SIDES, t.SUMS)), np.zeros((t.SIDES, t.PEAKS))
    return *sums, np.array([math.inf, 0]), np.zeros((WORST, 2)), units


def _error_sums(out: t.Outputs, start: int) -> ErrorSums:
    golden, sums, peaks, notes, worst, _ = out
    found = [(error, start + int(position)) for error, position in worst.tolist() if error > 0]
    sums, peaks = sums[: t.BOTH] + sums[t.BOTH], np.maximum(peaks[: t.BOTH], peaks[t.BOTH])
    return ErrorSums(golden, sums, peaks, notes[t.LEAST_SCALE], 0, bool(notes[t.DIFFERS]), found)


def _bits(array: Array) -> Array:
    """Return 16-bit floats as integers in the machine's byte order, for `loading.read` to decode."""
    bits = array.view(np.int16 if array.dtype.type is np.float16 else np.uint16)
    return bits if array.dtype.isnative else bits.byteswap()


def _read_only(array: Array) -> Array:
    """Return an aligned, read-only view, since numba would compile again for each mix of writable and mapped arrays."""
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view


def _scale(totals: ErrorSums) -> float:
    return math.sqrt(totals.golden[t.SCALE_SQUARE] / max(totals.golden[t.SCALE_COUNT], 1))


def _fits_float32(totals: ErrorSums) -> bool:
    finite = np.isfinite(totals.sums).all() and np.isfinite(totals.golden).all()
    errors = totals.peaks[:, t.MAX_ABSOLUTE]
    size = _scale(totals) if errors.any() else math.sqrt(totals.golden[t.GOLDEN_SQUARE] / max(totals.golden[t.LIVE], 1))
    return bool(finite and size > 2.0**-24 and ((errors == 0) | (errors > 2.0**-48)).all())
