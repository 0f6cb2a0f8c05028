"""One pass over three float tensors, chunk by chunk, to the sums from which every measure follows."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.formats import FloatFormat
from steelyard.parity.measuring import agreeing, chunks, kernels
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.cancellation import ALL_BUT_ZERO, FEW_ROWS
from steelyard.parity.measuring.chunks import ChunkBounds
from steelyard.parity.measuring.pieces import Chunk
from steelyard.parity.measuring.sums import ErrorSums, NonFinite, empty_tables

_SMALL = 1 << 17  # values, up to which a tensor is measured in float64
_STRAY_SLACK, _LONE_SLACK = 8, 3  # roundoffs of an element itself, which do not count toward these errors
_NO_UNITS = np.empty(0)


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
        # A section is a row that is split into chunks, or else the whole tensor. Each has its own `_limits`.
        self._section = row if self._splits_rows else self.size
        firsts, within = range(0, self.size, self._section), chunks.spans(self._section, self._width)
        self.spans = [(first + start, first + stop) for first in firsts for start, stop in within]
        self._limits = np.array([[form.overflow, 0.0, 0.0]] * len(firsts))
        self.gain = 1.0
        """The power of two by which values are multiplied, to keep their squares within float64."""
        # float32 arithmetic is twice as fast, and good to six digits. Only large tensors repay its compilation.
        self._set_precision(in_float32=self.size > _SMALL and candidate.itemsize <= 4 * self.parts)

    @np.errstate(all="ignore")
    def run(self, threads: int | None) -> ErrorSums:
        """Return the sums of all chunks. A pass is repeated only if it needs another precision or scale."""
        totals = self._pass(threads)
        if self._work is np.float32 and not _fits_float32(totals):
            self._set_precision(in_float32=False)
            totals = self._pass(threads)
        has_errors = totals.peaks[:, t.MAX_ABSOLUTE].any()
        if has_errors and self._form.largest > 1e300 and not 2.0**-400 < _scale(totals.golden) < 2.0**400:
            size = max(map(self._largest_inexact, self.spans))
            self.gain = 2.0 ** -min(max(math.frexp(size)[1], -1000), 1000)
            self._set_precision(in_float32=False)
            totals = self._pass(threads)
        return self._pass(threads) if self._replace_small_scales(totals) else totals

    def beyond(self, span: ChunkBounds, bound: float) -> Array:
        """Return the elements of a chunk whose error passes so many units, as flat positions."""
        units = np.empty(span[1] - span[0])
        self._measure(span, (*(table[0] for table in empty_tables(1)), units))
        return (span[0] + np.flatnonzero(units > bound)) // self.parts

    def _replace_small_scales(self, totals: ErrorSums) -> bool:
        """Set the limits for the next pass and return True, if some scale in this one was too small to keep.

        A row that is all but zero takes the tensor's scale, and a small piece of a split row takes the row's.
        """
        count, typical = len(self._limits), _scale(totals.golden)
        scales = np.array([*map(_scale, totals.golden_by_chunk.reshape(count, -1, t.GOLDEN_SUMS).sum(1))])
        scales[scales < ALL_BUT_ZERO * typical] = typical
        least = scales * (0.5 if self._splits_rows else ALL_BUT_ZERO)
        if typical == math.inf or not (totals.least_scales.reshape(count, -1) < least[:, None]).any():
            return False
        self._limits[:, t.LEAST_KEPT], self._limits[:, t.OTHERWISE] = least, scales
        return True

    def _largest_inexact(self, span: ChunkBounds) -> float:
        x, g = self._read(self._sides[0], span), self._read(self._sides[2], span)
        return float(np.abs(g).max(initial=0, where=np.isfinite(g) & (x != g)))

    def _set_precision(self, in_float32: bool) -> None:
        """Set the kernels' constants and dtypes: `_work` for arithmetic, and `_exact`, which holds the golden whole."""
        form, golden = self._form, self._sides[2]
        self._work: Any = np.float32 if in_float32 else np.float64
        self._exact: Any = self._work if golden.dtype.kind in "fV" and golden.itemsize <= 4 else np.float64
        sizes = [size * self.gain for size in (form.smallest_normal, 1e-7, 1.0, form.floor, form.small_error)]
        sizes[0] = max(sizes[0], float(np.finfo(self._work).smallest_normal) / form.roundoff)  # so 1/unit is finite
        lost, few_rows = (8 * form.roundoff, 0) if form.wide else (2 * form.roundoff, FEW_ROWS)
        self._constants = np.array([0, form.roundoff, _STRAY_SLACK, _LONE_SLACK, lost, few_rows, *sizes], self._work)

    def _pass(self, threads: int | None) -> ErrorSums:
        # A chunk drives Python's own code out of the cache, so all that can be is done before or after the chunks.
        tables = golden, sums, peaks, notes, worst = empty_tables(len(self.spans))
        outputs = [(*rows, _NO_UNITS) for rows in zip(*tables, strict=True)]
        found = chunks.in_order(lambda i: self._measure(self.spans[i], outputs[i]), len(self.spans), threads)
        non_finite = functools.reduce(NonFinite.joined, filter(None, found), NonFinite())
        sums, peaks = sums[:, : t.BOTH] + sums[:, t.BOTH :], np.maximum(peaks[:, : t.BOTH], peaks[:, t.BOTH :])
        return ErrorSums(self.spans, (golden, sums, peaks, notes, worst), non_finite)

    def _read(self, array: Array, span: ChunkBounds) -> Array:
        piece = chunks.read(array, span[0] // self.parts, span[1] // self.parts)
        return piece if self.parts == 1 else piece.astype(np.complex128).view(np.float64)

    def _measure(self, span: ChunkBounds, out: t.Outputs) -> NonFinite | None:
        """Put a chunk's sums in `out`. Return the values that had to be taken out first, if there may be any."""
        (candidate, baseline, golden), limits = self._sides, self._limits[span[0] // self._section]
        with np.errstate(all="ignore"):
            x, g = self._read(candidate, span), self._read(golden, span).astype(self._exact, copy=False)
            b = x if baseline is None else self._read(baseline, span)
            if self.gain == 1 and self._run_kernels(x, b, g, limits, out, screened=False):
                return None
            for array in out:
                array.fill(0)
            x, b = x.astype(self._work), b.astype(self._work)
            differs = ((x != b) & ~(np.isnan(x) & np.isnan(b))).any()
            (x, b, g), non_finite = self._remove_non_finite(x, b, g, span[0])
            if self.gain != 1:
                # A value that all sides have exactly, such as a mask, may overflow here. Kept finite, it adds no error.
                x, b, g = (np.nan_to_num(side * self.gain) for side in (x, b, g))
            self._run_kernels(x, b, g, limits, out, screened=True)
        _, _, _, notes, _, _ = out
        notes[t.DIFFERS] = differs or "baseline_not_finite" in non_finite.kinds
        return non_finite

    def _run_kernels(self, x: Array, b: Array, g: Array, limits: Array, out: t.Outputs, screened: bool) -> bool:
        """Put a chunk's sums in `out`. Unless it is `screened`, return False if it has a value that does not fit."""
        as_bits = self._work is np.float32 and x.itemsize == 2
        x, b = (_bits(side) if as_bits else side.astype(self._work, copy=False) for side in (x, b))
        sides, stand_in = (_read_only(x), _read_only(b), _read_only(g)), self._sides[1] is None
        measure = agreeing.measure if as_bits else kernels.measure
        return measure(sides, self._width, stand_in, screened, self._constants, limits, out)

    def _remove_non_finite(self, x: Array, b: Array, g: Array, start: int) -> tuple[Chunk, NonFinite]:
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
        found = {
            kind: (int(np.count_nonzero(mask)), (start + int(mask.argmax())) // self.parts)
            for kind, mask in kinds.items()
            if mask.any()
        }
        kept = fits & finite
        np.copyto(b, g, where=lost, casting="same_kind")
        screened = np.where(kept, x, 0), np.where(kept, b, 0), np.where(kept, g, 0)
        return screened, NonFinite(len(x) - int(np.count_nonzero(kept)), found)


def _bits(array: Array) -> Array:
    """Return 16-bit floats as integers in the machine's byte order, for `loading.read` to decode."""
    bits = array.view(np.int16 if array.dtype.type is np.float16 else np.uint16)
    return bits if array.dtype.isnative else bits.byteswap()


def _read_only(array: Array) -> Array:
    """Return an aligned, read-only view, since numba would compile again for each mix of writable and mapped arrays."""
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view


def _scale(golden_sums: Array) -> float:
    """Return the RMS of the golden where either side is inexact."""
    return math.sqrt(golden_sums[t.SCALE_SQUARE] / max(golden_sums[t.SCALE_COUNT], 1))


def _fits_float32(totals: ErrorSums) -> bool:
    """Return whether no sum overflowed float32, and the values and errors are too large for squares to underflow."""
    finite = np.isfinite(totals.sums).all() and np.isfinite(totals.golden).all()
    errors = totals.peaks[:, t.MAX_ABSOLUTE]
    golden = totals.golden
    size = _scale(golden) if errors.any() else math.sqrt(golden[t.GOLDEN_SQUARE] / max(golden[t.LIVE], 1))
    return bool(finite and size > 2.0**-24 and ((errors == 0) | (errors > 2.0**-48)).all())
