"""The number formats that a torch model can run in, one row each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from steelyard.errors import InputError, suggest


def _quantise_int8(module: Any, spared: Any) -> None:
    from steelyard.models import int8

    int8.quantise(module, spared)


@dataclass(frozen=True)
class Variant:
    """A number format: the torch dtype that weights are loaded in, and how they are then quantised.

    `quantise` changes a module in place. Its second argument is a layer to leave alone, or None.
    """

    name: str
    stored: str
    aliases: tuple[str, ...] = ()
    quantise: Callable[[Any, Any], None] | None = None
    cpu_only: bool = False


VARIANTS = {
    name: variant
    for variant in (
        Variant("float32", "float32", ("fp32",)),
        Variant("bfloat16", "bfloat16", ("bf16",)),
        Variant("float16", "float16", ("fp16", "half")),
        Variant("float64", "float64", ("fp64",)),
        Variant("int8", "float32", quantise=_quantise_int8, cpu_only=True),
    )
    for name in (variant.name, *variant.aliases)
}


def find(dtype: object) -> Variant:
    """Return the variant for a name or a torch dtype."""
    name = str(dtype).casefold().removeprefix("torch.")
    if name not in VARIANTS:
        raise InputError(f"there is no dtype {name!r}; {suggest(name, VARIANTS)}")
    return VARIANTS[name]
