"""The number formats that a torch model can run in, one row each."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from steelyard.errors import InputError, require, suggest


def _quantise(module: Any) -> Any:
    torch = require("torch", "text")
    if not any(isinstance(child, torch.nn.Linear) for child in module.modules()):
        raise InputError("int8 quantises torch.nn.Linear layers, and this model has none; choose another dtype")
    with warnings.catch_warnings():  # deprecated in favour of a separate package, which `[text]` does not bring
        warnings.simplefilter("ignore")
        return torch.ao.quantization.quantize_dynamic(module, {torch.nn.Linear}, dtype=torch.qint8, inplace=True)


@dataclass(frozen=True)
class Variant:
    """A number format: the torch dtype that weights are loaded in, and what is then done to the module, in place."""

    name: str
    stored: str
    aliases: tuple[str, ...] = ()
    convert: Callable[[Any], Any] | None = None
    cpu_only: bool = False


VARIANTS = {
    name: variant
    for variant in (
        Variant("float32", "float32", ("fp32",)),
        Variant("bfloat16", "bfloat16", ("bf16",)),
        Variant("float16", "float16", ("fp16", "half")),
        Variant("float64", "float64", ("fp64",)),
        Variant("int8", "float32", convert=_quantise, cpu_only=True),
    )
    for name in (variant.name, *variant.aliases)
}


def find(dtype: object) -> Variant:
    """The variant for a name or a torch dtype."""
    name = str(dtype).casefold().removeprefix("torch.")
    if name not in VARIANTS:
        raise InputError(f"there is no dtype {name!r}; {suggest(name, VARIANTS)}")
    return VARIANTS[name]
