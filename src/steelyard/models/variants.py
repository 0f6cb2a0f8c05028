"""The number formats that a torch model can run in, one row each."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from steelyard.errors import InputError, option, require, suggest


def _quantise_int8(module: Any, spared: Any) -> None:
    from steelyard.models import int8

    int8.quantise(module, spared)


def _quantise_weights(module: Any, spared: Any, bits: int) -> None:
    from steelyard.models import weight_only

    weight_only.quantise(module, spared, bits)


@dataclass(frozen=True)
class Variant:
    """A number format: the torch dtype that weights are loaded in, and how they are then quantised.

    `quantise` changes a module in place. Its second argument is a layer to leave alone, or None. `package` is what
    it needs beyond torch, from the extra `llm`.
    """

    name: str
    stored: str
    aliases: tuple[str, ...] = ()
    quantise: Callable[[Any, Any], None] | None = None
    cpu_only: bool = False
    package: str | None = None

    def check(self, device: str) -> None:
        """Refuse a variant that cannot run on this device, or whose package is missing."""
        if self.cpu_only and device != "cpu":
            raise InputError(f"{self.name} runs on the CPU only; pass {option('device', 'cpu')}")
        self.require_package()

    def require_package(self) -> None:
        """Refuse a variant whose package is missing."""
        if self.package:
            require(self.package, "llm")


VARIANTS = {
    name: variant
    for variant in (
        Variant("float32", "float32", ("fp32",)),
        Variant("bfloat16", "bfloat16", ("bf16",)),
        Variant("float16", "float16", ("fp16", "half")),
        Variant("float64", "float64", ("fp64",)),
        Variant("int8", "float32", quantise=_quantise_int8, cpu_only=True),
        Variant("int8-weights", "float32", quantise=functools.partial(_quantise_weights, bits=8), package="torchao"),
        Variant("int4-weights", "float32", quantise=functools.partial(_quantise_weights, bits=4), package="torchao"),
    )
    for name in (variant.name, *variant.aliases)
}


def find(dtype: object) -> Variant:
    """Return the variant for a name or a torch dtype."""
    name = str(dtype).casefold().removeprefix("torch.")
    if name not in VARIANTS:
        raise InputError(f"there is no dtype {name!r}; {suggest(name, VARIANTS)}")
    return VARIANTS[name]
