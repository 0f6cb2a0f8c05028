"""The pass of `kernels` in plain torch, for tensors on an accelerator. Only the sums come to the host, all at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from torch.nn import functional

from steelyard.arrays import Array, dtype_named, to_numpy
from steelyard.parity.measures import EDGES, Measures
from steelyard.parity.measuring import cancellation as c
from steelyard.parity.measuring import tallies as t
from steelyard.parity.measuring.chunks import CHUNK, ChunkBounds
from steelyard.parity.measuring.rows import ENOUGH_INEXACT, FEWEST_FOR_LONE, LEAST_USUAL, MASK
from steelyard.parity.measuring.scan import Scan
from steelyard.parity.measuring.sums import WORST, ErrorSums, NonFinite
from steelyard.parity.measuring.tensor import measure_tensor

_CHUNK = 1 << 22
_CANDIDATES = (torch.float16, torch.bfloat16, torch.float32)


class _NeedsHostError(Exception):
    """Values that are not finite, and tensors of several rows that are each split into chunks, are left to the host."""


def measure_on_device(name: str, tensors: Mapping[str, Any]) -> Measures | None:
    """Return the measures, if the tensors are finite real floats on one device. None if they must go to the host."""
    candidate = tensors["candidate"]
    kinds = [
        (tensor.device, tensor.layout, tensor.dtype in (*_CANDIDATES, torch.float64)) for tensor in tensors.values()
    ]
    if candidate.dtype not in _CANDIDATES or set(kinds) != {(candidate.device, torch.strided, True)}:
        return None
    sides: dict[str, Any] = {word: _DeviceArray(tensor) for word, tensor in tensors.items()}
    try:
        return measure_tensor(name, sides["candidate"], sides.get("baseline"), sides["golden"], scanner=_DeviceScan)
    except _NeedsHostError:
        return None


class _DeviceArray:
    """A tensor that stays on its device, with the attributes of an array that measuring needs."""

    def __init__(self, tensor: Any) -> None:
        self.flat, self.shape, self.size = tensor.detach().reshape(-1), tuple(tensor.shape), tensor.numel()
        self.dtype, self.itemsize = dtype_named(str(tensor.dtype).removeprefix("torch.")), tensor.itemsize

    def __getitem__(self, index: tuple[int, ...]) -> Array:
        return to_numpy(self.flat.view(self.shape)[index])


class _DeviceScan(Scan):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if len(self._limits) > 1:
            raise _NeedsHostError
        self._set_precision(in_float32=False)
        # The last row may be longer than the others, so it is a chunk of its own.
        last = max(self.size // self._width - 1, 0) * self._width
        starts = [*range(0, last, max(_CHUNK // self._width, 1) * self._width), last]
        self.spans = list(zip(starts, [*starts[1:], self.size], strict=True))

    def beyond(self, span: ChunkBounds, bound: float) -> Array:
        x, _, g = self._rows(span)
        return span[0] + to_numpy((((x - g) * self._weights(span, g)).abs() > bound).reshape(-1).nonzero()[:, 0])

    def _pass(self, threads: int | None) -> ErrorSums:
        table, count = to_numpy(torch.stack([*map(self._reduce, self.spans)])), len(self.spans)
        cuts = np.cumsum([t.GOLDEN_SUMS, 2 * t.SUMS, 2 * t.PEAKS, t.NOTES, 1, WORST])
        golden, sums, peaks, notes, fits, units, positions = np.split(table, cuts, axis=1)
        if not fits.all():
            raise _NeedsHostError
        sums, peaks = sums.reshape(count, 2, -1), peaks.reshape(count, 2, -1)
        return ErrorSums(self.spans, (golden, sums, peaks, notes, np.dstack([units, positions])), NonFinite())

    def _rows(self, span: ChunkBounds) -> tuple[Any, Any, Any]:
        """Return candidate, baseline and golden as rows of float64."""
        rows, sides = max((span[1] - span[0]) // self._width, 1), cast(Any, self._sides)
        x, b, g = (None if side is None else side.flat[slice(*span)].double().view(rows, -1) for side in sides)
        assert x is not None and g is not None
        if b is None:
            step = self._step(g)
            b = (g / step).round() * step
        return x, b, g

    def _survey(self, span: ChunkBounds) -> dict[str, Any]:
        """Return what `pieces.survey` and `rows.own_scales` find of each row."""
        x, b, g = self._rows(span)
        constants, inexact, error = self._constants.tolist(), (x != g) | (b != g), (b - g).abs()
        moved, live = inexact.sum(1).double(), (inexact | (g != 0)).sum(1).double()
        square, moved_square, count = g.square().sum(1), (g * inexact).square().sum(1), live.clamp(min=1)
        own = moved_square / moved.clamp(min=1)
        capped = torch.minimum(square / count, torch.where(own > 0, MASK**2 * own, math.inf))
        size = torch.where(moved < min(g.shape[1] / 8, ENOUGH_INEXACT), capped, own).sqrt()
        scale = torch.maximum(size, (error.square().sum(1) / count).sqrt() / constants[t.LOST])
        beyond = (error / constants[t.ROUNDOFF] - g.abs().clamp(min=constants[t.SMALLEST])).clamp(min=0)
        inner = (beyond.square().sum(1) / count).sqrt()
        return {"moved": moved, "live": live, "square": moved_square, "size": size, "inner": inner, "scale": scale}

    @functools.cached_property
    def _table(self) -> dict[str, Any]:
        """What is known of each row of the tensor, with its raised scale."""
        surveys = [*map(self._survey, self.spans)]
        table = {key: torch.cat([survey[key] for survey in surveys]) for key in surveys[0]}
        rows, few_rows = max(CHUNK // self._width, 1), float(self._constants[t.FEW_ROWS])
        return {**table, "scale": _raised_scales(table, rows, few_rows)}

    def _of_rows(self, span: ChunkBounds, key: str) -> Any:
        first = span[0] // self._width
        return self._table[key][first : max(span[1] // self._width, first + 1)]

    def _weights(self, span: ChunkBounds, golden: Any) -> Any:
        scale = self._of_rows(span, "scale")
        used = torch.where(scale >= self._limits[0, t.LEAST_KEPT], scale, self._limits[0, t.OTHERWISE])
        sizes = (golden.abs() + used[:, None]).clamp(min=float(self._constants[t.SMALLEST]))
        return (1 / self._form.roundoff / sizes).copysign(golden)

    def _step(self, golden: Any) -> Any:
        binade = (golden.view(torch.int64) & (0x7FF << 52)).view(torch.float64)
        return binade.clamp(min=self._form.smallest_normal) * (2 * self._form.roundoff)

    def _reduce(self, span: ChunkBounds) -> Any:
        """Return a chunk's totals as one vector, still on the device."""
        x, b, g = self._rows(span)
        weights, rows = self._weights(span, g), {key: self._of_rows(span, key) for key in self._table}
        form, live, step = self._form, rows["live"], self._step(g)
        rounding = g * weights * form.roundoff
        golden = {
            t.GOLDEN_SQUARE: g.square(),
            t.STEP_SQUARE: (step * weights * (g != 0)).square(),
            t.SHARE: rounding,
            t.LARGE: g.abs() >= form.floor,
            t.SCALE_SQUARE: rows["square"],
            t.SCALE_COUNT: rows["moved"],
            t.LIVE: live,
            t.LIVE_SQUARE: live.square(),
            t.LIVE_ROWS: live > 0,
        }
        ours, theirs = (self._tally(side, g, weights, step, rounding, live) for side in (x, b))
        least = torch.where(rows["moved"] > 0, rows["scale"], math.inf).min()
        fits = ((x.abs() < form.overflow) & (b.abs() < form.overflow) & (g.abs() < form.overflow)).all()
        scalars = [*(golden[place].sum() for place in range(t.GOLDEN_SUMS)), *ours[0], *theirs[0], *ours[1], *theirs[1]]
        head = torch.stack([value.double() for value in (*scalars, least, (x != b).any(), fits)])
        worst = ((x - g) * weights).abs().reshape(-1).topk(min(WORST, x.numel()))
        return torch.cat([head, *(functional.pad(each.double(), (0, WORST - len(each))) for each in worst)])

    def _tally(self, x: Any, g: Any, weights: Any, step: Any, rounding: Any, live: Any) -> tuple[list[Any], list[Any]]:
        form, signed, size = self._form, x - g, g.abs()
        error, lean = signed.abs(), (signed * weights).sum(1)
        relative, large = error / (size + float(self._constants[t.EPSILON])), size >= form.floor
        steps, units = error / step, error * weights.abs()
        excess = (units - rounding).clamp(min=0)
        top = (units - float(self._constants[t.LONE_SLACK]) * rounding).amax(1).clamp(min=0)
        usual = ((units.sum(1) - top) / live.clamp(min=1)).clamp(min=LEAST_USUAL)
        sums = {
            t.SQUARE: error.square().sum(),
            t.RELATIVE: relative.sum(),
            t.BALANCE: (signed / size.clamp(min=1)).sum(),
            t.LARGE_SQUARE: (error * large).square().sum(),
            t.LARGE_RELATIVE: (relative * large).sum(),
            t.SMALL_WRONG: (~large & (error > form.small_error)).sum(),
            t.ULPS: steps.sum(),
            t.DOT: (x * g).sum(),
            t.NORM: x.square().sum(),
            t.INEXACT: (signed * x != 0).sum(),
            t.TRUNCATED: ((signed * x < 0) & (steps < 1)).sum(),
            t.UNIT_SQUARE: units.square().sum(),
            t.EXCESS: excess.sum(),
            t.LEAN: lean.sum(),
            t.LEAN_SQUARE: lean.square().sum(),
            t.LEAN_LIVE: (lean * live).sum(),
            **{t.OVER_EDGE + place: (units > edge).sum() for place, edge in enumerate(EDGES)},
        }
        peaks = {
            t.MAX_ABSOLUTE: error.max(),
            t.MAX_RELATIVE: relative.max(),
            t.MAX_LARGE_RELATIVE: (relative * large).max(),
            t.MAX_ULPS: steps.max(),
            t.MAX_UNITS: units.max(),
            t.MAX_EXCESS: excess.max(),
            t.MAX_STRAY: (units - float(self._constants[t.SLACK]) * rounding).max().clamp(min=0),
            t.MAX_LONE: (top / usual * (live >= FEWEST_FOR_LONE)).max(),
        }
        return [sums[place] for place in range(t.SUMS)], [peaks[place] for place in range(t.PEAKS)]


def _raised_scales(table: Mapping[str, Any], rows: int, few_rows: float) -> Any:
    """Return what `cancellation.raise_scales` does, for each of the host's chunks of so many rows."""
    count = len(table["scale"])
    size, scale, inner, square, moved = (
        functional.pad(table[key], (0, -count % rows)).view(-1, rows)
        for key in ("size", "scale", "inner", "square", "moved")
    )
    typical = (square.sum(1, keepdim=True) / moved.sum(1, keepdim=True).clamp(min=1)).sqrt()
    share = (inner.norm(dim=1, keepdim=True) / size.norm(dim=1, keepdim=True)).nan_to_num(0, posinf=0)
    usual = share.clamp(min=c.ONE_ROUNDING)
    shown_terms = (inner / usual * (inner > c.CANCELS * usual * size)).amax(1, keepdim=True)
    by_chance = c.BY_CHANCE * torch.maximum(inner, share.clamp(max=1) * scale)
    most = torch.where(scale < c.ALL_BUT_ZERO * typical, math.inf, torch.maximum(by_chance, shown_terms))
    counts = (count - rows * torch.arange(len(scale), device=scale.device)[:, None]).clamp(max=rows)
    plausible = torch.maximum(most, by_chance * few_rows / counts)
    around = functional.pad(scale, (c.NEIGHBOURS, c.NEIGHBOURS)).unfold(1, 2 * c.NEIGHBOURS + 1, 1).amax(2)
    around = torch.maximum(around, typical)
    return torch.where(around <= plausible, around, torch.maximum(most, scale)).reshape(-1)[:count]
