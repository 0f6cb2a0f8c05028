"""Operations that let the compiler vectorise a reduction, while every other float keeps its order.

A sum through `add` or `add_product` is regrouped by the vector width. Blocks are fixed, so threads never change it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_REGROUP = ("reassoc", "nsz", "contract")


def _add(context: Any, total: Any, term: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(total, types.Integer):
            return builder.add(values[0], builder.zext(values[1], values[0].type))
        return builder.fadd(*values, flags=_REGROUP)

    return total(total, term), emit


def _add_product(context: Any, total: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(values[0], builder.fmul(*values[1:], flags=("contract",)), flags=_REGROUP)

    return total(total, total, total), emit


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


def _decode(context: Any, value: Any, half: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(value, types.Float):
            return values[0]
        bits, single = ir.IntType(32), ir.FloatType()
        moved = builder.shl(builder.sext(values[0], bits), builder.select(values[1], bits(13), bits(16)))
        kept = builder.and_(moved, builder.select(values[1], bits(~0x70000000), bits(-1)))
        return builder.fmul(builder.bitcast(kept, single), builder.select(values[1], single(2.0**112), single(1)))

    return (value if isinstance(value, types.Float) else types.float32)(value, types.boolean), emit


add: Callable[[Any, Any], Any] = intrinsic(_add)
"""A float plus another of its type, or a count plus a boolean."""
add_product: Callable[[Any, Any, Any], Any] = intrinsic(_add_product)
"""`total + first * second`."""
larger: Callable[[Any, Any], Any] = intrinsic(_larger)
"""The larger of two floats, neither of them NaN."""
binade: Callable[[Any], Any] = intrinsic(_binade)
"""The largest power of two that is no larger than the value's size; 0 for a subnormal."""
decode: Callable[[Any, bool], Any] = intrinsic(_decode)
"""A float as it is; an int16 as the float16 (if `half`) or bfloat16 with those bits.

It needs no half-precision instruction. A float16 NaN or infinity comes out finite, but too large for float16.
"""
