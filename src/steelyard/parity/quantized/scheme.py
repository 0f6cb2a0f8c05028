"""The description of a quantisation scheme."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import TypeAlias

from steelyard.errors import InputError
from steelyard.parity.formats import FLOAT8

Scales: TypeAlias = str | int | tuple[int, int] | None

_FLOAT8_NAMES = {
    "e4m3": "float8_e4m3fn",
    **{name: name for name in FLOAT8},
    **{name.removeprefix("float8_"): name for name in FLOAT8},
}


@dataclass(frozen=True)
class Quantization:
    """How a kernel quantises the weight of a matrix product, and perhaps the activations too.

    Attributes:
        format: `int8`, `int4`, `uint8`, `uint4` or another width from 2 to 8 bits, `e4m3` or `e5m2`.
        scales: what shares one scale. That is the `"tensor"`, a `"row"` (an output channel of a weight, or a token of
            activations), a group of this many values of a row, or a block such as `(128, 128)`. None is a plain cast
            to float8.
        symmetric: whether the range is centred on zero. If not, each scale has a zero point. By default only the
            unsigned formats have one.
        activations: their own scheme, or just their `scales` if the format is the same. None leaves them as they are.
        input: the position or keyword of the input. By default the activations are the first float input and the
            weight is the second, or else the weight of each linear layer of a reference that is a torch module.
        axis: the axis that the product sums over. For a weight, the reference shows which it is.

    >>> print(Quantization("int4", scales=32, activations=Quantization("uint8", scales="row")))
    int4 weights (a scale for each group of 32) and uint8 activations (a scale and a zero point for each row)
    """

    format: str
    _: KW_ONLY
    scales: Scales
    symmetric: bool | None = None
    activations: Quantization | Scales = None
    input: int | str | None = None
    axis: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "format", str(self.format).lower().removeprefix("torch."))
        if not (self.float8 or re.fullmatch(r"u?int[2-8]", self.format)):
            raise InputError(
                f"unknown format {self.format!r}; choose int8, int4, uint8, uint4, another width from 2 to 8 bits, "
                "e4m3 or e5m2"
            )
        if self.float8 and self.symmetric is False:
            raise InputError(f"{self.format} has no zero point; leave symmetric= out")
        self._check_scales("scales", self.scales)
        if isinstance(self.activations, Quantization):
            if self.activations.activations is not None:
                raise InputError("the scheme of the activations cannot have activations= itself; leave that out")
        elif self.activations is not None:
            self._check_scales("activations", self.activations)

    def _check_scales(self, keyword: str, scales: Scales) -> None:
        lengths = scales if isinstance(scales, tuple) and len(scales) == 2 else (scales,)
        is_size = all(isinstance(length, Integral) and length is not True and int(length) > 0 for length in lengths)
        if not (is_size or scales in ("tensor", "row") or (scales is None and self.float8)):
            raise InputError(
                f'{keyword}={scales!r} does not say what shares a scale; give "tensor", "row" (for each channel or '
                "token), the size of a group such as 128, or that of a block such as (128, 128)"
            )

    @property
    def float8(self) -> str | None:
        """The name of the format's dtype if it is a float8, and None for integers."""
        return _FLOAT8_NAMES.get(self.format)

    @property
    def has_zero_point(self) -> bool:
        """Whether the range follows the least and the greatest value, and not the largest size."""
        return self.format.startswith("u") if self.symmetric is None else not self.symmetric

    @property
    def operands(self) -> dict[str, Quantization]:
        """The scheme of the `weights`, and that of the `activations` if they are quantised."""
        if isinstance(self.activations, Quantization):
            return {"weights": self, "activations": self.activations}
        if self.activations is None:
            return {"weights": self}
        alike = dataclasses.replace(self, scales=self.activations, activations=None, input=None, axis=None)
        return {"weights": self, "activations": alike}

    def __str__(self) -> str:
        return " and ".join(f"{each.format} {name} ({each._scaling()})" for name, each in self.operands.items())

    def _scaling(self) -> str:
        if self.scales is None:
            return "no scale"
        if isinstance(self.scales, tuple):
            shared_by = f"each block of {self.scales[0]}x{self.scales[1]}"
        else:
            shared_by = {"tensor": "the tensor", "row": "each row"}.get(
                str(self.scales), f"each group of {self.scales}"
            )
        return f"a scale{' and a zero point' if self.has_zero_point else ''} for {shared_by}"
