"""Moving vectors between arrays and registers. Nothing here checks an index against the array's bounds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from steelyard.arrays import Array
from steelyard.parity.measuring.simd import LANES, Vector, VectorType, lanes_of, repeat

_SINGLES, _WORDS = lanes_of(ir.FloatType()), lanes_of(cgutils.int32_t)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return a pointer to the vector in the first argument that starts at the second."""
    kind = signature.args[0]
    start = builder.gep(context.make_array(kind)(context, builder, values[0]).data, [values[1]])
    return builder.bitcast(start, lanes_of(context.get_value_type(kind.dtype)).as_pointer())


def _load(context: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # LLVM would unroll the loop until its sums no longer fit the registers. An empty instruction stops that.
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return builder.load(_address(context, builder, signature, values), align=1)

    return VectorType(array.dtype)(array, types.intp), emit


def _store(context: Any, array: Any, start: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=1)

    return types.void(array, types.intp, VectorType(array.dtype)), emit


def _decode_half(context: Any, builder: Any, bits: Any) -> Any:
    if "+f16c" in context.codegen().magic_tuple()[2]:  # the processor converts float16 in one instruction
        return builder.fpext(builder.bitcast(bits, lanes_of(ir.HalfType())), _SINGLES)
    moved = builder.and_(builder.shl(builder.sext(bits, _WORDS), _WORDS(13)), _WORDS(~0x70000000))
    finite = builder.icmp_unsigned("!=", builder.and_(bits, bits.type(0x7C00)), bits.type(0x7C00))
    scale = builder.select(finite, _SINGLES(2.0**112), _SINGLES(float("inf")))
    return builder.fmul(builder.bitcast(moved, _SINGLES), scale)


def _load_first(builder: Any, address: Any, kind: Any, count: Any) -> Any:
    """Load the first lanes of a vector, and touch no memory after them."""
    inside = builder.icmp_signed("<", _WORDS([*range(LANES)]), repeat(builder, builder.trunc(count, cgutils.int32_t)))
    arguments = [address, cgutils.int32_t(1), inside, kind(None)]
    function_type = ir.FunctionType(kind, [argument.type for argument in arguments])
    name = f"llvm.masked.load.v{LANES}{kind.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def _read(context: Any, array: Any, start: Any, stop: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, left = _address(context, builder, signature, values), builder.sub(values[2], values[1])
        kind = lanes_of(context.get_value_type(array.dtype))
        slot = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES)), likely=True) as (whole, partial):
            with whole:
                builder.store(builder.load(address, align=1), slot)
            with partial:
                builder.store(_load_first(builder, address, kind, left), slot)
        vector = builder.load(slot)
        if array.dtype == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(vector, _WORDS), _WORDS(16)), _SINGLES)
        return _decode_half(context, builder, vector) if array.dtype == types.int16 else vector

    dtype = array.dtype if isinstance(array.dtype, types.Float) else types.float32
    return VectorType(dtype)(array, types.intp, types.intp), emit


def _read_only(context: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.nrt.incref(builder, array, values[0])
        return values[0]

    return array.copy(readonly=True)(array), emit


def _prefetch(context: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        for_reading, second_level, as_data = map(cgutils.int32_t, (0, 2, 1))
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, second_level, as_data])

    return types.void(array, types.intp), emit


load: Callable[[Array, int], Vector] = intrinsic(_load)
"""The vector at an index of a flat array."""
store: Callable[[Array, int, Vector], None] = intrinsic(_store)
"""Put a vector at an index of a flat array."""
read: Callable[[Array, int, int], Vector] = intrinsic(_read)
"""The vector of a flat array from `start` on, with zeros from `stop` on.

numba has no 16-bit floats, so int16 holds the bits of float16, and uint16 those of bfloat16. Both are read as float32.
"""
read_only: Callable[[Array], Array] = intrinsic(_read_only)
"""An array with the type of a read-only one, so that what was compiled for those serves it too."""
prefetch: Callable[[Array, int], None] = intrinsic(_prefetch)
"""Ask for an element of a flat array to be brought into the cache. An index past the end does no harm."""
