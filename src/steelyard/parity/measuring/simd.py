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
LANES = 64
"""How many values `zero_bits` looks at."""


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


def _over_binade(context: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.IntType(32)
        exponent = builder.and_(builder.bitcast(values[0], bits), bits(0x7F800000))
        return builder.bitcast(builder.sub(bits(0x7F000000), exponent), values[0].type)

    return types.float32(types.float32), emit


def _times_sign(context: Any, value: Any, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.IntType(32)
        sign = builder.and_(builder.bitcast(values[1], bits), bits(1 << 31))
        return builder.bitcast(builder.xor(builder.bitcast(values[0], bits), sign), values[0].type)

    return types.float32(types.float32, types.float32), emit


def _zero_bits(context: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), LANES)
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())
        zeros = builder.fcmp_ordered("==", builder.load(address, align=4), vector(None))
        return builder.bitcast(zeros, ir.IntType(LANES))

    return types.int64(array, types.int64), emit


def _lowest_bit(context: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.int64), emit


def _decode(context: Any, value: Any, half: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(value, types.Float):
            return values[0]
        bits, single = ir.IntType(32), ir.FloatType()
        if "+f16c" in context.codegen().magic_tuple()[2]:  # the processor converts float16 in one instruction
            as_half = builder.fpext(builder.bitcast(values[0], ir.HalfType()), single)
            as_bfloat = builder.bitcast(builder.shl(builder.zext(values[0], bits), bits(16)), single)
            return builder.select(values[1], as_half, as_bfloat)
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
over_binade: Callable[[Any], Any] = intrinsic(_over_binade)
"""One over the binade of a float32, with no division. It is finite for zero."""
times_sign: Callable[[Any, Any], Any] = intrinsic(_times_sign)
"""The first float32, negated if the second is negative."""
zero_bits: Callable[[Any, int], int] = intrinsic(_zero_bits)
"""A bit for each of `LANES` values of a float32 array from a flat index on, set where the value is zero."""
lowest_bit: Callable[[int], int] = intrinsic(_lowest_bit)
"""The place of the lowest bit that is set."""
decode: Callable[[Any, bool], Any] = intrinsic(_decode)
"""A float as it is; an int16 as the float16 (if `half`) or bfloat16 with those bits.

Without an instruction for it, a float16 NaN or infinity comes out finite, but too large for float16.
"""
