"""Products whose operands are quantised inside the kernel. The golden is the product of the operands as given."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import torch

from steelyard.parity import Quantization

from .machines import Machine, truncate
from .operators import Operator, tiled_product

LARGEST = {"int8": 127, "int4": 7, "float8_e4m3fn": 448}


@dataclass(frozen=True)
class Product:
    """`activations @ weight.T`, with one scale for each tensor, each row, or each group of so many values of a row."""

    format: str
    scales: str | int
    zero_points: bool = False
    weight_only: bool = False

    def operator(self, sizes):
        bugs = ("truncating quantiser", "neighbour's scale", "overflow")
        return Operator(
            self._baseline,
            self._compute,
            lambda rows, width: [(48, width)],
            sizes=sizes,
            bugs=(*bugs, "zero point off by one") if self.zero_points else bugs,
            quantization=Quantization(
                self.format,
                scales=self.scales,
                symmetric=not self.zero_points,
                activations=None if self.weight_only else self.scales,
            ),
        )

    def _baseline(self, activations, weight):
        """Return the sound result that faults are told apart by, and that the other rules compare with."""
        x, w = (each.float().numpy() for each in (activations, weight))
        plain = Machine(np.float32)
        product = (x if self.weight_only else self._restored(plain, x)) @ self._restored(plain, w).T
        return torch.from_numpy(product).to(activations.dtype)

    def _compute(self, m, activations, weight):
        x, w = self._restored(m, activations) if not self.weight_only else activations, self._restored(m, weight)
        # The other form expands the operands to the dtype before it multiplies, as weight-only kernels do.
        return tiled_product(m, *((m.spill(x), m.spill(w).T) if m.other_form else (x, w.T)), tile=16)

    def _restored(self, m, values):
        levels, scale = self._quantize(m, values.astype(np.float32))
        scale = np.roll(scale, 1) if m.bug == "neighbour's scale" else scale
        return (levels.astype(m.wide) * scale * m.constant(1, 1.03)).reshape(values.shape)

    def _quantize(self, m, values):
        """Return the levels, less any zero point, and the scales, with one row for each scale."""
        groups = values.reshape(-1, {"tensor": values.size, "row": values.shape[1]}.get(self.scales, self.scales))
        largest, whole = LARGEST[self.format], np.trunc if m.bug == "truncating quantiser" else np.rint
        low, high = np.minimum(groups.min(1, keepdims=True), 0), np.maximum(groups.max(1, keepdims=True), 0)
        scale = (high - low) / (2 * largest + 1) if self.zero_points else np.maximum(high, -low) / largest
        scale = np.where(scale > 0, scale, 1) / (2 if m.bug == "overflow" else 1)
        if self.format.startswith("float8"):
            scaled, dtype = np.clip(groups / scale, -largest, largest), ml_dtypes.float8_e4m3fn
            return (scaled.astype(dtype) if whole is np.rint else truncate(scaled, dtype)).astype(np.float32), scale
        if not self.zero_points:
            return np.clip(whole(groups / scale), -largest - 1, largest), scale
        zero = np.rint(-low / scale)
        return np.clip(whole(groups / scale) + zero, 0, 2 * largest + 1) - zero - (
            m.bug == "zero point off by one"
        ), scale
