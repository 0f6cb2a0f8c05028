"""Operations that let the compiler vectorise a reduction, while every other float keeps its order.

A sum through `add` is regrouped by the vector width. Blocks are fixed, so threads never change it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _add(context: Any, total: Any, term: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(values[0], context.cast(builder, values[1], term, total), flags=("reassoc", "nsz"))

    return total(total, term), emit


def _larger(context: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = ("nnan", "nsz")
        return builder.select(builder.fcmp_ordered(">", *values, flags=flags), *values, flags=flags)

    return first(first, first), emit


def _binade(context: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.IntType(value.bitwidth)
        exponent = bits(0x7F800000 if value.bitwidth == 32 else 0x7FF << 52)
        return builder.bitcast(builder.and_(builder.bitcast(values[0], bits), exponent), values[0].type)

    return value(value), emit


def _float_from_bits(context: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.FloatType())

    return types.float32(types.uint32), emit


add: Callable[[Any, Any], Any] = intrinsic(_add)
"""`total + term` in the type of the total."""
larger: Callable[[Any, Any], Any] = intrinsic(_larger)
"""The larger of two floats, neither of them NaN."""
binade: Callable[[Any], Any] = intrinsic(_binade)
"""The largest power of two that is no larger than the value's size; 0 for a subnormal."""
float_from_bits: Callable[[Any], Any] = intrinsic(_float_from_bits)
"""The float32 with these bits."""
